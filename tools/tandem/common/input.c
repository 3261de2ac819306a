#include "common/input.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cli.h"

#define MAX_INPUT_BYTES ((size_t)4 << 30)

void cli_text_append(cli_text *text, const char *data, size_t size)
{
    text->data = cli_realloc(text->data, text->size + size + 1);
    memcpy(text->data + text->size, data, size);
    text->size += size;
    text->data[text->size] = '\0';
}

static bool starts_with(const char *data, size_t size, const char *start)
{
    return size >= strlen(start) && memcmp(data, start, strlen(start)) == 0;
}

size_t cli_bom_bytes(const char *data, size_t size)
{
    return starts_with(data, size, "\xef\xbb\xbf") ? 3 : 0;
}

static bool convert_utf16(cli_text *text)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return false;
    size_t in_left = text->size, capacity = text->size / 2 * 3, out_left = capacity;
    char *converted = cli_calloc(capacity + 1, 1), *in = text->data, *out = converted;
    bool is_whole = iconv(converter, &in, &in_left, &out, &out_left) != (size_t)-1;
    iconv_close(converter);
    free(text->data);
    *text = (cli_text){converted, capacity - out_left};
    return is_whole;
}

static void unify_line_ends(cli_text *text)
{
    bool has_lf = memchr(text->data, '\n', text->size) != NULL;
    size_t size = 0;
    for (size_t at = cli_bom_bytes(text->data, text->size); at < text->size; at++) {
        char c = text->data[at];
        if (c != '\r' || text->data[at + 1] != '\n')
            text->data[size++] = (char)(c == '\r' && !has_lf ? '\n' : c);
    }
    text->size = size;
    text->data[size] = '\0';
}

/* ASCII in UTF-16 has a NUL for every other byte. */
static bool looks_wide(const cli_text *text)
{
    const char *c = text->data;
    return text->size >= 4 && !c[0] != !c[1] && !c[0] == !c[2] && !c[1] == !c[3];
}

/* Returns what is wrong, or NULL. */
static const char *read_all(FILE *file, cli_text *out)
{
    char block[1 << 16];
    cli_text_append(out, "", 0);
    for (size_t got; (got = fread(block, 1, sizeof(block), file)) > 0;) {
        if (out->size > MAX_INPUT_BYTES)
            return "it is over 4 GiB; split it";
        cli_text_append(out, block, got);
    }
    if (ferror(file))
        return strerror(errno);
    if (starts_with(out->data, out->size, "\x1f\x8b"))
        return "it is a gzip file; unpack it first";
    bool is_utf16 = starts_with(out->data, out->size, "\xff\xfe") ||
                    starts_with(out->data, out->size, "\xfe\xff");
    if ((is_utf16 && !convert_utf16(out)) || looks_wide(out))
        return "it is not UTF-8 text, nor whole UTF-16 with a byte-order mark; save it as UTF-8";
    unify_line_ends(out);
    return NULL;
}

bool cli_read_text(const char *path, cli_text *out)
{
    *out = (cli_text){0};
    bool is_stdin = strcmp(path, "-") == 0;
    FILE *file = is_stdin ? stdin : fopen(path, "rb");
    if (!file)
        return !cli_fail(CLI_FAILED, "%s: %s; check the path", path, strerror(errno));
    const char *fault = read_all(file, out);
    if (!is_stdin)
        fclose(file);
    return !fault || !cli_fail(CLI_FAILED, "cannot read %s: %s",
                               is_stdin ? "the standard input" : path, fault);
}

bool cli_next_line(const cli_text *text, size_t *at, size_t *number, cli_text *line)
{
    while (*at < text->size) {
        /* Files that were joined have a mark at the start of each. */
        char *start = text->data + *at + cli_bom_bytes(text->data + *at, text->size - *at);
        char *end = memchr(start, '\n', (size_t)(text->data + text->size - start));
        *line = (cli_text){start, (size_t)((end ? end : text->data + text->size) - start)};
        *at = (size_t)(start - text->data) + line->size + 1;
        ++*number;
        if (strspn(start, " \t\f\r") < line->size)
            return true;
    }
    return false;
}

bool cli_text_trim_lines(cli_text *text)
{
    cli_text line;
    const char *begin = NULL, *end = text->data;
    for (size_t at = 0, number = 0; cli_next_line(text, &at, &number, &line);) {
        begin = begin ? begin : line.data;
        end = line.data + line.size;
    }
    size_t size = begin ? (size_t)(end - begin) : 0, dropped = text->size - size;
    bool had_blank_lines = dropped > (*end == '\n' ? 1U : 0U);
    memmove(text->data, end - size, size);
    text->data[text->size = size] = '\0';
    return had_blank_lines;
}

bool cli_is_same_file(const char *a, const char *b)
{
    struct stat x, y;
    return a && b && stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev &&
           x.st_ino == y.st_ino;
}
