#include "server/core/body.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DEPTH 64U
#define MAX_VALUES 500000U

/* Somewhat over what the worst bodies were measured to take in all: one long word, and lists of
 * empty objects or of short messages, which a chat template copies. */
#define READING_BYTES_PER_BYTE 32U
#define READING_BYTES_PER_CONTAINER 1024U
#define READING_BYTES_PER_COMMA 128U

#define ESCAPE_BYTES 6U /* a backslash, u and four digits */

/* Before parsing, since a tree takes many times the room of its text. */
static bool check_extent(cli_text body, srv_fault *fault)
{
    size_t depth = 0, values = 0;
    bool is_quoted = false;
    for (size_t i = 0; i < body.size; i++) {
        char c = body.data[i];
        if (is_quoted || c == '"') {
            is_quoted ^= c == '"';
            i += c == '\\';
            continue;
        }
        depth += c == '[' || c == '{';
        depth -= depth && (c == ']' || c == '}');
        values += c == '[' || c == '{' || c == ',';
        if (depth > MAX_DEPTH)
            return srv_fail(fault, 400, NULL, "the body nests over %u deep", MAX_DEPTH);
        if (values > MAX_VALUES)
            return srv_fail(fault, 413, "request_too_large", "the body has over %u values",
                            MAX_VALUES);
    }
    return true;
}

/* Jansson refuses an integer beyond 64 bits, such as a schema's bound. With ".0" it is a real. */
static cli_text with_reals(cli_text body)
{
    cli_text out = {0};
    size_t copied = 0;
    bool is_quoted = false;
    for (size_t i = 0; i < body.size; i++) {
        is_quoted ^= body.data[i] == '"';
        if (body.data[i] == '\\') {
            i++;
            continue;
        }
        size_t length = is_quoted ? 0 : strspn(body.data + i, "-+.eE0123456789");
        char *end = NULL;
        errno = 0;
        if (length && strtoll(body.data + i, &end, 10) && errno && end == body.data + i + length) {
            cli_text_append(&out, body.data + copied, i + length - copied);
            cli_text_append(&out, ".0", 2);
            copied = i + length;
        }
        i += length ? length - 1 : 0;
    }
    cli_text_append(&out, body.data + copied, body.size - copied);
    return out;
}

/* Whether the text has, at that place, the escape of a surrogate with such a second digit. */
static bool has_surrogate(const cli_text *text, size_t at, const char *second_digits)
{
    if (at + ESCAPE_BYTES > text->size)
        return false;
    const char *escape = text->data + at;
    return escape[0] == '\\' && escape[1] == 'u' && (escape[2] == 'd' || escape[2] == 'D') &&
           escape[3] && strchr(second_digits, escape[3]) && isxdigit((unsigned char)escape[4]) &&
           isxdigit((unsigned char)escape[5]);
}

bool srv_json_mend(cli_text *text)
{
    static const char high[] = "89abAB", low[] = "cdefCDEF",
                      replacement[ESCAPE_BYTES + 1] = "\\ufffd";
    bool has_mended = false;
    for (size_t at = 0; at < text->size; at++) {
        if (text->data[at] != '\\')
            continue;
        bool is_high = has_surrogate(text, at, high);
        if (is_high && has_surrogate(text, at + ESCAPE_BYTES, low)) {
            at += ESCAPE_BYTES;
        } else if (is_high || has_surrogate(text, at, low)) {
            memcpy(text->data + at, replacement, ESCAPE_BYTES);
            has_mended = true;
        }
        at++; /* what is escaped may be a backslash */
    }
    return has_mended;
}

static json_t *load(cli_text text, json_error_t *syntax)
{
    return json_loadb(text.size ? text.data : "", text.size,
                      JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, syntax);
}

json_t *srv_json_load(cli_text text, json_error_t *syntax)
{
    json_t *json = load(text, syntax);
    if (json || text.size == 0)
        return json;
    cli_text mended = with_reals(text);
    if (srv_json_mend(&mended) || mended.size != text.size)
        json = load(mended, syntax);
    free(mended.data);
    return json;
}

json_t *srv_body_load(cli_text body, srv_fault *fault)
{
    if (!check_extent(body, fault))
        return NULL;
    size_t mark = cli_bom_bytes(body.data, body.size);
    json_error_t syntax;
    json_t *json =
        srv_json_load(mark ? (cli_text){body.data + mark, body.size - mark} : body, &syntax);
    if (json_is_object(json))
        return json;
    if (json)
        srv_fail(fault, 400, NULL, "the body must be a JSON object");
    else
        srv_fail(fault, 400, NULL, "the body is not JSON in UTF-8 at line %d, column %d (%s)",
                 syntax.line, syntax.column, syntax.text);
    json_decref(json);
    return NULL;
}

uint64_t srv_reading_bytes(cli_text body)
{
    /* Marks in strings count too, up to the number that a body may have outside them. */
    uint64_t bytes = (uint64_t)body.size * READING_BYTES_PER_BYTE;
    for (size_t i = 0, marks = 0; i < body.size && marks < MAX_VALUES; i++) {
        char c = body.data[i];
        if (c == ',' || c == '[' || c == '{') {
            bytes += c == ',' ? READING_BYTES_PER_COMMA : READING_BYTES_PER_CONTAINER;
            marks++;
        }
    }
    return bytes;
}
