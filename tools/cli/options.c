#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli.h"

typedef enum value_kind {
    SWITCH,
    TEXT,
    COUNT,
    WIDE_COUNT,
    NUMBER,
    SIZE,
    SEED,
    STOP
} value_kind;

typedef struct flag {
    const char *name, *value_name;
    unsigned commands;
    value_kind kind;
    size_t offset;
    double min, max;
    const char *help;
} flag;

#define AT(field) offsetof(cli_options, field)
#define ENGINE (CLI_RUN | CLI_BENCH)
#define MANY 16777216

/* clang-format off */
static const flag flags[] = {
    {"--prompt", "TEXT", CLI_RUN, TEXT, AT(prompt), 0, 0, "the prompt; also -p"},
    {"--input", "FILE", CLI_RUN, TEXT, AT(input), 0, 0, "a batch in JSON Lines; - is stdin"},
    {"--raw", NULL, CLI_RUN, SWITCH, AT(raw), 0, 0, "continue the prompt, with no chat template"},
    {"--chat-template", "chatml", CLI_RUN, TEXT, AT(chat_template), 0, 0,
     "use plain ChatML, whatever the model has"},
    {"--max-tokens", "N", CLI_RUN, COUNT, AT(request.max_tokens), 1, UINT32_MAX,
     "most tokens to generate (until the context is full)"},
    {"--temperature", "T", CLI_RUN, NUMBER, AT(request.temperature), 0, 100,
     "0 takes the likeliest token (0)"},
    {"--top-k", "N", CLI_RUN, COUNT, AT(request.top_k), 0, UINT32_MAX,
     "draw from the N likeliest tokens (all)"},
    {"--top-p", "P", CLI_RUN, NUMBER, AT(request.top_p), 0, 1,
     "draw from the likeliest that sum to P (1)"},
    {"--min-p", "P", CLI_RUN, NUMBER, AT(request.min_p), 0, 1,
     "drop tokens under P times the likeliest (0)"},
    {"--seed", "N", CLI_RUN, SEED, AT(request.seed), 0, 0, "make draws repeatable (random)"},
    {"--stop", "TEXT", CLI_RUN, STOP, 0, 0, 0, "end before this text; may be repeated"},
    {"--ignore-eos", NULL, CLI_RUN, SWITCH, AT(request.ignore_eos), 0, 0,
     "go on after the end-of-text token"},
    {"--logprobs", "N", CLI_RUN, COUNT, AT(request.logprobs), 0, TANDEM_MAX_LOGPROBS,
     "list the N likeliest tokens at each step, in JSON"},
    {"--stats", "FILE", CLI_RUN, TEXT, AT(stats), 0, 0, "write statistics as JSON"},

    {"--prompt", "N", CLI_BENCH, COUNT, AT(bench_prompt), 0, MANY,
     "tokens to prefill for each request; 0 skips it (512)"},
    {"--generate", "N", CLI_BENCH, COUNT, AT(bench_generate), 0, MANY,
     "tokens to decode for each request; 0 skips it (128)"},
    {"--batch", "N", CLI_BENCH, COUNT, AT(bench_batch), 1, 1024, "requests at once (1)"},
    {"--depth", "N", CLI_BENCH, COUNT, AT(bench_depth), 0, MANY,
     "tokens already cached for each request (0)"},
    {"--repeat", "N", CLI_BENCH, COUNT, AT(bench_repeat), 1, 1000,
     "runs, of which the median is given (3)"},
    {"--read-rate", NULL, CLI_BENCH, SWITCH, AT(read_rate), 0, 0,
     "compare CPU decode with the rate of reading 1 GiB"},

    {"--json", NULL, ENGINE | CLI_DEVICES, SWITCH, AT(json), 0, 0, "print JSON"},
    {"--device", "NAME", ENGINE, TEXT, AT(engine.device), 0, 0,
     "auto, cpu, vulkan or vulkan:N (auto)"},
    {"--schedule", "NAME", ENGINE, TEXT, AT(engine.schedule), 0, 0,
     "auto, device-only or split (auto)"},
    {"--threads", "N", ENGINE, COUNT, AT(engine.threads), 1, 1024, "CPU workers (one a CPU)"},
    {"--context", "N", ENGINE, COUNT, AT(engine.context), 2, MANY,
     "tokens per request, prompt included (the model's)"},
    {"--device-memory", "SIZE", ENGINE, SIZE, AT(engine.device_memory_bytes), 0, 0,
     "budget on the device, such as 6G (what is free)"},
    {"--host-memory", "SIZE", ENGINE, SIZE, AT(engine.host_memory_bytes), 0, 0,
     "budget in host RAM (what is free)"},
    {"--device-kv-tokens", "N", ENGINE, WIDE_COUNT, AT(engine.device_kv_tokens), 1, 1e12,
     "size of the device's KV pool (from the budget)"},
    {"--host-kv-tokens", "N", ENGINE, WIDE_COUNT, AT(engine.host_kv_tokens), 0, 1e12,
     "size of the host's KV pool (from the budget)"},
    {"--kv-type", "f16", ENGINE, TEXT, AT(kv_type), 0, 0, "type of the KV cache"},
    {"--max-token-gap", "500ms|none", ENGINE, TEXT, AT(max_token_gap), 0, 0,
     "no effect: auto never plans longer gaps to gain speed"},
    {"--help", NULL, ENGINE | CLI_DEVICES, SWITCH, AT(help), 0, 0, "print this; also -h"},
};
/* clang-format on */

#define FLAG_COUNT (sizeof(flags) / sizeof(flags[0]))

void cli_print_flags(cli_command command)
{
    for (const flag *f = flags; f < flags + FLAG_COUNT; f++) {
        char usage[64];
        snprintf(usage, sizeof(usage), "%s %s", f->name, f->value_name ? f->value_name : "");
        if (f->commands & command)
            printf("  %-26s %s\n", usage, f->help);
    }
}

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

static bool is_stop_text(const char *text)
{
    json_t *if_utf8 = json_string(text);
    bool is_utf8 = if_utf8 != NULL;
    json_decref(if_utf8);
    return is_utf8 && *text && strlen(text) <= 1024;
}

/* These return what the value should have been, or NULL if it was. */
static const char *store_number(const flag *f, const char *value, void *field, char wanted[96])
{
    uint64_t whole;
    double number;
    const char *rest;
    snprintf(wanted, 96, "a %snumber from %.0f to %.0f", f->kind == NUMBER ? "" : "whole ", f->min,
             f->max);
    if (f->kind == NUMBER) {
        if (!parse_number(value, &number, &rest) || *rest || number > f->max)
            return wanted;
        *(float *)field = (float)number;
        return NULL;
    }
    if (!parse_whole(value, &whole) || (double)whole < f->min || (double)whole > f->max)
        return wanted;
    if (f->kind == COUNT)
        *(uint32_t *)field = (uint32_t)whole;
    else
        *(uint64_t *)field = whole;
    return NULL;
}

static const char *store(const flag *f, const char *value, cli_options *out, char wanted[96])
{
    void *field = (char *)out + f->offset;
    switch (f->kind) {
    case SWITCH:
        *(bool *)field = true;
        return NULL;
    case TEXT:
        *(const char **)field = value;
        return NULL;
    case SIZE:
        return parse_size(value, field) ? NULL : "a size such as 512M or 6G";
    case SEED:
        out->has_seed = true;
        return parse_whole(value, field) ? NULL : "a whole number that is not negative";
    case STOP:
        if (!is_stop_text(value) || out->request.stop_count == CLI_MAX_STOPS)
            return "1 to 1,024 bytes of UTF-8, at most 64 times";
        out->stops[out->request.stop_count++] = value;
        return NULL;
    default:
        return store_number(f, value, field, wanted);
    }
}

static size_t edit_distance(const char *a, size_t a_length, const char *b)
{
    size_t row[32], b_length = strlen(b);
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

static const flag *find_flag(cli_command command, const char *name, const char *word, size_t length)
{
    const flag *nearest = NULL;
    size_t least = 3;
    for (const flag *f = flags; f < flags + FLAG_COUNT; f++) {
        size_t distance = edit_distance(word, length, f->name);
        if (!(f->commands & command))
            continue;
        if (distance == 0)
            return f;
        if (length > 4 && strncmp(word, f->name, length) == 0)
            distance = 2;
        if (distance < least) {
            least = distance;
            nearest = f;
        }
    }
    if (nearest)
        cli_fail(CLI_USAGE, "unknown flag %.*s; did you mean %s?", (int)length, word,
                 nearest->name);
    else
        cli_fail(CLI_USAGE, "unknown flag %.*s; `tandem %s --help` lists the flags", (int)length,
                 word, name);
    return NULL;
}

/* Takes the flag at argv[*at], and its value. */
static bool parse_flag(cli_command command, const char *name, int argc, char **argv, int *at,
                       cli_options *out)
{
    const char *word = argv[*at];
    word = strcmp(word, "-p") == 0 ? "--prompt" : strcmp(word, "-h") == 0 ? "--help" : word;
    size_t length = strcspn(word, "=");
    const flag *f = find_flag(command, name, word, length);
    if (!f)
        return false;

    const char *value = word[length] ? word + length + 1 : NULL;
    if (f->kind == SWITCH && value)
        return !cli_fail(CLI_USAGE, "%s takes no value; leave out \"=%s\"", f->name, value);
    if (f->kind != SWITCH && !value && *at + 1 == argc)
        return !cli_fail(CLI_USAGE, "%s needs a value: %s %s", f->name, f->name, f->value_name);
    if (!value)
        value = f->kind == SWITCH ? "" : argv[++*at];

    char text[96];
    const char *wanted = store(f, value, out, text);
    return !wanted || !cli_fail(CLI_USAGE, "%s takes %s, not \"%s\"", f->name, wanted, value);
}

static bool is_duration(const char *text)
{
    double number;
    const char *unit;
    return parse_number(text, &number, &unit) &&
           (strcmp(unit, "ms") == 0 || strcmp(unit, "s") == 0);
}

/* NULL if the flags make sense together. */
static const char *find_conflict(const cli_options *o)
{
    if (o->prompt && o->input)
        return "give -p or --input, not both";
    if (o->raw && o->chat_template)
        return "give --raw or --chat-template, not both";
    if (o->chat_template && strcmp(o->chat_template, "chatml") != 0)
        return "--chat-template takes only chatml; for another format, write the prompt out and "
               "use --raw";
    if (o->request.logprobs && !o->json && !o->input)
        return "--logprobs are only written as JSON; add --json";
    if (o->kv_type && strcmp(o->kv_type, "f16") != 0)
        return "--kv-type takes only f16";
    if (o->max_token_gap && strcmp(o->max_token_gap, "none") != 0 && !is_duration(o->max_token_gap))
        return "--max-token-gap takes a time such as 500ms or 2s, or none";
    if (o->engine.host_kv_tokens == 0 && o->engine.schedule &&
        strcmp(o->engine.schedule, "split") == 0)
        return "--schedule split needs a host pool; raise --host-kv-tokens";
    return NULL;
}

/* In the API a zero asks for the default, so the zeros that mean something else are translated. */
static void settle(cli_options *o)
{
    if (o->request.top_p == 0)
        o->request.top_p = FLT_MIN;
    if (o->engine.host_kv_tokens == 0 &&
        (!o->engine.schedule || strcmp(o->engine.schedule, "auto") == 0))
        o->engine.schedule = "device-only";
    if (o->engine.host_kv_tokens == UINT64_MAX)
        o->engine.host_kv_tokens = 0;
}

bool cli_parse(cli_command command, const char *name, int argc, char **argv, cli_options *out)
{
    *out = (cli_options){
        .engine = {.size = sizeof(out->engine), .host_kv_tokens = UINT64_MAX, .log = cli_log},
        .request = {.size = sizeof(out->request), .stop = out->stops, .top_p = 1},
        .bench_prompt = 512,
        .bench_generate = 128,
        .bench_batch = 1,
        .bench_repeat = 3,
    };
    bool takes_model = command != CLI_DEVICES, flags_ended = false;
    for (int at = 0; at < argc && !out->help; at++) {
        if (!flags_ended && strcmp(argv[at], "--") == 0) {
            flags_ended = true;
        } else if (!flags_ended && argv[at][0] == '-') {
            if (!parse_flag(command, name, argc, argv, &at, out))
                return false;
        } else if (takes_model && !out->model) {
            out->model = argv[at];
        } else {
            return !cli_fail(CLI_USAGE, "unexpected argument \"%s\"; %s", argv[at],
                             command == CLI_RUN ? "put a prompt in quotes, after -p"
                                                : "leave it out");
        }
    }
    if (out->help)
        return true;
    if (takes_model && !out->model)
        return !cli_fail(CLI_USAGE, "%s needs a MODEL: a GGUF file or a Hugging Face folder", name);
    const char *conflict = find_conflict(out);
    settle(out);
    return !conflict || !cli_fail(CLI_USAGE, "%s", conflict);
}
