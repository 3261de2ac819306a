#include "common/flags.h"

#include <ctype.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/cli.h"
#include "common/help.h"
#include "common/peers.h"

#define MAX_NAME 31

static bool parse_whole(const char *text, uint64_t *out)
{
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 10);
    return isdigit((unsigned char)text[0]) && !*end && !errno;
}

/* A decimal number without a sign; *rest is what follows it. */
static bool parse_number(const char *text, double *out, const char **rest)
{
    char *end;
    *out = strtod(text, &end);
    *rest = end;
    return end > text && (isdigit((unsigned char)text[0]) || text[0] == '.') &&
           !strpbrk(text, "xX");
}

/* 6G, 6GB and 6GiB all mean 6 x 2^30 bytes. */
static bool parse_size(const char *text, uint64_t *out)
{
    static const char units[] = "KMGT";
    double bytes;
    const char *rest;
    if (!parse_number(text, &bytes, &rest))
        return false;
    rest += *rest == ' ';
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        bytes *= (double)((uint64_t)1024 << 10 * (unit - units));
        rest += rest[1] == 'i' || rest[1] == 'I' ? 2 : 1;
    }
    if (bytes < 1 || bytes > 0x1p62 || (*rest && strcasecmp(rest, "b") != 0))
        return false;
    *out = (uint64_t)bytes;
    return true;
}

/* NOLINTBEGIN(readability-non-const-parameter): they share one type. */
const char *cli_store_switch(const cli_flag *flag, const char *value, void *field, char wanted[96])
{
    (void)flag, (void)value, (void)wanted;
    *(bool *)field = true;
    return NULL;
}

const char *cli_store_text(const cli_flag *flag, const char *value, void *field, char wanted[96])
{
    (void)flag, (void)wanted;
    *(const char **)field = value;
    return NULL;
}

const char *cli_store_size(const cli_flag *flag, const char *value, void *field, char wanted[96])
{
    (void)flag, (void)wanted;
    return parse_size(value, field) ? NULL : "a size such as 512M or 6G";
}

const char *cli_store_seconds(const cli_flag *flag, const char *value, void *field, char wanted[96])
{
    (void)flag, (void)wanted;
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
    double number;
    const char *unit;
    bool is_number = parse_number(value, &number, &unit) && number > 0 && number <= 1e9;
    for (size_t i = 0; is_number && i < sizeof(units) / sizeof(units[0]); i++) {
        if (strcmp(unit, units[i].name) == 0) {
            *(double *)field = number * units[i].seconds;
            return NULL;
        }
    }
    return "a time such as 500ms, 2s or 10m";
}
/* NOLINTEND(readability-non-const-parameter) */

const char *cli_store_u64(const cli_flag *flag, const char *value, void *field, char wanted[96])
{
    uint64_t whole;
    if (parse_whole(value, &whole) && (double)whole >= flag->min && (double)whole <= flag->max) {
        *(uint64_t *)field = whole;
        return NULL;
    }
    if (flag->max >= 0x1p64)
        return "a whole number that is not negative";
    snprintf(wanted, 96, "a whole number from %.0f to %.0f", flag->min, flag->max);
    return wanted;
}

const char *cli_store_u32(const cli_flag *flag, const char *value, void *field, char wanted[96])
{
    uint64_t whole = 0;
    const char *problem = cli_store_u64(flag, value, &whole, wanted);
    *(uint32_t *)field = (uint32_t)whole;
    return problem;
}

const char *cli_store_float(const cli_flag *flag, const char *value, void *field, char wanted[96])
{
    double number;
    const char *rest;
    snprintf(wanted, 96, "a number from %g to %g", flag->min, flag->max);
    if (!parse_number(value, &number, &rest) || *rest || number < flag->min || number > flag->max)
        return wanted;
    *(float *)field = (float)number;
    return NULL;
}

static size_t edit_distance(const char *a, size_t a_length, const char *b)
{
    size_t row[MAX_NAME + 1], b_length = strnlen(b, MAX_NAME);
    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;
    for (size_t i = 0; i < a_length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= b_length; j++) {
            size_t replace = diagonal + (a[i] != b[j - 1]);
            size_t skip = (row[j] < row[j - 1] ? row[j] : row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = replace < skip ? replace : skip;
        }
    }
    return row[b_length];
}

typedef struct parser {
    const cli_command *command;
    const cli_flag_group *groups;
    char **at, **end;
} parser;

static const cli_flag *find_flag(const parser *p, const char *word, size_t length, void **values)
{
    for (const cli_flag_group *group = p->groups; group->flags; group++) {
        for (const cli_flag *f = group->flags; f->name; f++) {
            *values = group->values;
            if (strlen(f->name) == length && strncmp(word, f->name, length) == 0)
                return f;
        }
    }
    return NULL;
}

/* The flag that the word is a slip for, or the start of; or NULL. */
static const cli_flag *nearest_flag(const parser *p, const char *word, size_t length)
{
    const cli_flag *nearest = NULL;
    size_t least = 3;
    for (const cli_flag_group *group = p->groups; group->flags; group++) {
        for (const cli_flag *f = group->flags; f->name; f++) {
            bool is_start = length > 4 && strncmp(word, f->name, length) == 0;
            size_t distance = is_start ? 2 : edit_distance(word, length, f->name);
            if (distance < least && !cli_is_heading(f)) {
                least = distance;
                nearest = f;
            }
        }
    }
    return nearest;
}

static bool suits(const parser *p, const cli_advice *advice)
{
    void *values;
    return strstr(p->command->operands, advice->needs) ||
           find_flag(p, advice->needs, strlen(advice->needs), &values);
}

static void refuse_flag(const parser *p, const char *word, size_t length)
{
    const cli_advice *advice = cli_advice_for_flag(word, length);
    const cli_flag *nearest = nearest_flag(p, word, length);
    if (advice && suits(p, advice))
        cli_fail(CLI_USAGE, "unknown flag %.*s; %s", (int)length, word, advice->text);
    else if (nearest)
        cli_fail(CLI_USAGE, "unknown flag %.*s; did you mean %s?", (int)length, word,
                 nearest->name);
    else
        cli_fail(CLI_USAGE, "unknown flag %.*s; `tandem %s --help` lists the flags", (int)length,
                 word, p->command->name);
}

/* Takes the flag that the parser is at, and its value. */
static bool parse_flag(parser *p)
{
    const char *word = strcmp(*p->at, "-p") == 0 ? "--prompt" : *p->at;
    size_t length = strcspn(word, "=");
    void *values = NULL;
    const cli_flag *f = find_flag(p, word, length, &values);
    if (!f) {
        refuse_flag(p, word, length);
        return false;
    }

    const char *value = word[length] ? word + length + 1 : NULL;
    if (!f->value_name && value)
        return !cli_fail(CLI_USAGE, "%s takes no value; leave out \"=%s\"", f->name, value);
    if (f->value_name && !value && p->at + 1 == p->end)
        return !cli_fail(CLI_USAGE, "%s needs a value: %s %s", f->name, f->name, f->value_name);
    if (!value)
        value = f->value_name ? *++p->at : "";

    char text[96];
    const char *wanted = f->store(f, value, (char *)values + f->offset, text);
    return !wanted || !cli_fail(CLI_USAGE, "%s takes %s, not \"%s\"", f->name, wanted, value);
}

bool cli_parse(const cli_command *command, const cli_flag_group *groups, int argc, char **argv,
               const char **operands, int *status)
{
    const char *awaited = command->operands;
    bool flags_ended = false, repeats = false;
    *status = CLI_USAGE;
    for (parser p = {command, groups, argv, argv + argc}; p.at < p.end; p.at++) {
        const char *word = *p.at;
        if (flags_ended || word[0] != '-' || !word[1]) {
            if (!*awaited && !repeats)
                return !cli_fail(CLI_USAGE, "unexpected argument \"%s\"; %s", word,
                                 strcmp(command->name, "run") == 0
                                     ? "put a prompt in quotes, after -p"
                                     : "leave it out");
            *operands++ = word;
            repeats = repeats || strncmp(awaited + strcspn(awaited, ". "), "...", 3) == 0;
            awaited += strcspn(awaited, " ");
            awaited += *awaited == ' ';
        } else if (strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            cli_print_help(command, groups);
            *status = CLI_DONE;
            return false;
        } else if (!parse_flag(&p)) {
            return false;
        }
    }
    if (strncmp(awaited, "MODEL", 5) == 0)
        return !cli_fail(CLI_USAGE,
                         "%s needs a MODEL: a GGUF file, a Hugging Face folder or hf:OWNER/NAME",
                         command->name);
    if (*awaited && *awaited != '[')
        return !cli_fail(CLI_USAGE, "%s needs %s; see `tandem %s --help`", command->name, awaited,
                         command->name);
    return true;
}
