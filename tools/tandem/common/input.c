#include "common/input.h"

#include <errno.h>
#include <iconv.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cli.h"

#define MAX_INPUT_BYTES ((size_t)4 << 30)
#define BLOCK_BYTES (1 << 15)
#define NOT_TEXT "it is not UTF-8 text, nor whole UTF-16 with a byte-order mark; save it as UTF-8"

void cli_text_append(cli_text *text, const char *data, size_t size)
{
    size_t needed = text->size + size + 1;
    if (needed > malloc_usable_size(text->data)) /* with room to spare, so that time is linear */
        text->data = cli_realloc(text->data, needed + text->size / 8);
    if (size > 0) /* an empty text may have no data */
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

static bool is_gzip(const char *data, size_t size)
{
    return starts_with(data, size, "\x1f\x8b");
}

static bool has_utf16_mark(const char *data, size_t size)
{
    return starts_with(data, size, "\xff\xfe") || starts_with(data, size, "\xfe\xff");
}

/* ASCII in UTF-16 has a NUL for every other byte. */
static bool looks_wide(const char *c, size_t size)
{
    return size >= 4 && !c[0] != !c[1] && !c[0] == !c[2] && !c[1] == !c[3];
}

bool cli_may_be_utf8(const char *data, size_t size)
{
    return !is_gzip(data, size) && !has_utf16_mark(data, size) && !looks_wide(data, size);
}

/* `block` has the first `size` bytes already. Without a converter they are copied as they are. */
static const char *copy_blocks(FILE *from, FILE *to, const iconv_t *converter, char *block,
                               size_t size)
{
    char converted[BLOCK_BYTES / 2 * 3];
    for (size_t total = 0, got = size; got > 0; size += got) {
        if ((total += got) > MAX_INPUT_BYTES)
            return "it is over 4 GiB; split it";
        const char *data = block;
        size_t length = size;
        char *rest = block, *end = converted;
        if (converter) {
            size_t room = sizeof(converted);
            if (iconv(*converter, &rest, &size, &end, &room) == (size_t)-1 && errno != EINVAL)
                return NOT_TEXT;
            data = converted;
            length = sizeof(converted) - room;
        } else {
            size = 0;
        }
        if (total == got && looks_wide(data, length))
            return NOT_TEXT;
        if (fwrite(data, 1, length, to) < length)
            return strerror(errno);
        memmove(block, rest, size); /* the start of a character that the next block ends */
        got = feof(from) ? 0 : fread(block + size, 1, BLOCK_BYTES - size, from);
    }
    if (ferror(from) || fflush(to) != 0)
        return strerror(errno);
    return size ? NOT_TEXT : NULL;
}

const char *cli_copy_as_utf8(FILE *from, FILE *to)
{
    char block[BLOCK_BYTES];
    size_t size = fread(block, 1, sizeof(block), from);
    if (is_gzip(block, size))
        return "it is a gzip file; unpack it first";
    if (!has_utf16_mark(block, size))
        return copy_blocks(from, to, NULL, block, size);
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return NOT_TEXT;
    const char *fault = copy_blocks(from, to, &converter, block, size);
    iconv_close(converter);
    return fault;
}

/* Returns what is wrong, or NULL. */
static const char *read_all(FILE *file, cli_text *out)
{
    FILE *memory = open_memstream(&out->data, &out->size);
    if (!memory)
        cli_out_of_memory();
    const char *fault = cli_copy_as_utf8(file, memory);
    if (fclose(memory) != 0 || !out->data)
        cli_out_of_memory();
    if (!fault)
        unify_line_ends(out);
    return fault;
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
