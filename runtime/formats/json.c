#include "formats/json.h"

#include <errno.h>
#include <string.h>

#include "base/alloc.h"
#include "base/bom.h"
#include "formats/sniff.h"
#include "os/file.h"

#define MAX_DEPTH 64

/* Jansson reports a lack of memory as bad syntax, and only errno tells them apart. */
tandem_status td_json_from_text(const char *text, size_t size, size_t flags, json_t **out,
                                json_error_t *fault)
{
    errno = 0;
    *out = json_loadb(text, size, flags | JSON_DECODE_ANY, fault);
    if (*out)
        return TANDEM_OK;
    return errno == ENOMEM ? TANDEM_E_NO_MEMORY : TANDEM_E_FORMAT;
}

/* Jansson overlooks a failure while it writes a key, so that is kept here. */
typedef struct writing {
    td_bytes *text;
    bool has_room;
} writing;

static int append_bytes(const char *bytes, size_t size, void *context)
{
    writing *w = context;
    w->has_room = w->has_room && td_bytes_append(w->text, bytes, size);
    return w->has_room ? 0 : -1;
}

bool td_json_write(const json_t *value, size_t flags, td_bytes *out)
{
    writing w = {out, true};
    return json_dump_callback(value, append_bytes, &w, flags) == 0 && append_bytes("", 1, &w) == 0;
}

typedef struct outline {
    uint64_t values; /* at most this many */
    int64_t deepest, open_at_end;
} outline;

/* Far quicker than parsing, and allocates nothing. */
static outline outline_of(const char *text, size_t size)
{
    outline found = {.values = 1};
    for (size_t i = 0; i < size; i++) {
        char c = text[i];
        if (c == '"') {
            for (i++; i < size && text[i] != '"'; i++)
                i += text[i] == '\\';
        }
        found.values += c == ',' || c == '[' || c == '{';
        found.open_at_end += (c == '[' || c == '{') - (c == ']' || c == '}');
        found.deepest = TD_MAX(found.deepest, found.open_at_end);
    }
    return found;
}

static tandem_status fail_unfinished(const char *path, size_t size, tandem_error *err)
{
    return td_fail(err, TANDEM_E_FORMAT,
                   "%s: cut short: its JSON is unfinished after %zu bytes; " TD_FETCH_AGAIN, path,
                   size);
}

static tandem_status take_share(const char *path, const char *text, size_t size,
                                td_json_limits *left, tandem_error *err)
{
    outline found = outline_of(text, size);
    if (found.deepest > MAX_DEPTH)
        return td_fail(err, TANDEM_E_FORMAT, "%s: its JSON nests over the limit of %d levels", path,
                       MAX_DEPTH);
    if (found.values > left->values || size > left->bytes)
        return td_fail(err, TANDEM_E_FORMAT,
                       "%s: its JSON is over the limit of %" PRIu64 " values or %s", path,
                       left->values, td_size(left->bytes).text);

    /* Jansson says better where a slip is, and quickly enough in a file that people edit. */
    if (found.open_at_end > 0 && size > TD_MIB)
        return fail_unfinished(path, size, err);
    left->values -= found.values;
    left->bytes -= size;
    return TANDEM_OK;
}

static bool is_object(const char *text, size_t size)
{
    text += td_bom_bytes(text, size);
    return text[strspn(text, " \t\r\n")] == '{';
}

tandem_status td_json_parse(const char *path, const char *text, size_t size, td_json_limits *left,
                            json_t **out, tandem_error *err)
{
    *out = NULL;
    size_t mark = td_bom_bytes(text, size);
    if (!is_object(text, size)) {
        TD_TRY(td_refuse_impostor(path, text, size, err));
        return td_fail(err, TANDEM_E_FORMAT, "%s: not a JSON object; " TD_FETCH_AGAIN, path);
    }
    TD_TRY(take_share(path, text, size, left, err));

    json_error_t fault;
    tandem_status status =
        td_json_from_text(text + mark, size - mark, JSON_DECODE_INT_AS_REAL, out, &fault);
    if (!status)
        return TANDEM_OK;
    if (status == TANDEM_E_NO_MEMORY)
        return td_context(err, td_fail_no_memory(err), "%s", path);
    if (json_error_code(&fault) == json_error_premature_end_of_input && strlen(text) == size)
        return fail_unfinished(path, size, err);
    return td_fail(err, TANDEM_E_FORMAT,
                   "%s: bad JSON at line %d, column %d (%s); " TD_CORRECT_OR_FETCH, path,
                   fault.line, fault.column, fault.text);
}

static void replace_nuls(char *text)
{
    for (; (text = strchr(text, '\\')) != NULL && text[1]; text += 2) {
        if (strncmp(text, "\\u0000", 6) == 0)
            memcpy(text + 2, (const char[]){'f', 'd', 'e', 'f'}, 4);
    }
}

/* Python writes these words, which JSON lacks, and some families' configurations have them. Each
 * becomes a string of the same length, so that only a setting that is read is refused for it. */
static void quote_non_finite(char *text, size_t size)
{
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (size_t i = 0; i < size; i++) {
        for (size_t w = 0; w < TD_COUNT(words); w++) {
            if (text[i] == words[w][0] && strncmp(text + i, words[w], strlen(words[w])) == 0)
                text[i] = text[i + strlen(words[w]) - 1] = '"';
        }
        if (text[i] == '"') {
            for (i++; i < size && text[i] != '"'; i++)
                i += text[i] == '\\';
        }
    }
}

tandem_status td_json_load_within(const char *path, td_json_limits *left, json_t **out,
                                  tandem_error *err)
{
    *out = NULL;
    char *text;
    size_t size;
    TD_TRY(td_file_read_all(path, left->bytes, &text, &size, err));
    replace_nuls(text);
    if (is_object(text, size))
        quote_non_finite(text, size);
    tandem_status status = td_json_parse(path, text, size, left, out, err);
    td_free(text);
    return status;
}

tandem_status td_json_load(const char *path, json_t **out, tandem_error *err)
{
    return td_json_load_within(path, &TD_JSON_VOCABULARY_LIMITS, out, err);
}

tandem_status td_json_load_optional(const char *path, json_t **out, tandem_error *err)
{
    *out = NULL;
    return td_path_exists(path) ? td_json_load_within(path, &TD_JSON_SETTINGS_LIMITS, out, err)
                                : TANDEM_OK;
}

bool td_json_whole(const json_t *value, uint64_t max, uint64_t *out)
{
    double number = json_number_value(value);
    if (!json_is_number(value) || number < 0 || number > 0x1p53)
        return false;
    *out = (uint64_t)number;
    return (double)*out == number && *out <= max;
}
