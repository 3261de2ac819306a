#include "diagnostics/simulate/lengths.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "common/cli.h"
#include "common/input.h"
#include "diagnostics/simulate/lines.h"

/* Titles and notes may come before the header. */
#define MAX_LINES_ABOVE 32U

#define CELL_BYTES 64U
#define NO_COLUMN SIZE_MAX

/* Without case, spaces or punctuation. */
static const char *const column_names[2][8] = {
    {"contexttokens", "prompttokens", "inputtokens", "requesttokens", "inputlength", "promptlength",
     "input", "in"},
    {"generatedtokens", "completiontokens", "outputtokens", "responsetokens", "outputlength",
     "completionlength", "output", "out"},
};

typedef struct reader {
    const char *path, *at, *end;
    size_t line; /* of `at` */
    char separator;
    size_t columns[2], width;
    bool ignores_quotes;
    bool has_open_quote; /* the last cell ran to the end of the file */
} reader;

/* Why a line that looks like a request is not replayed. */
typedef enum omission {
    ABOVE_HEADER,
    COMMENT,
    TOTAL,
    NO_TOKENS,
    IN_QUOTES,
    OMISSIONS
} omission;

static const char *const omission_texts[OMISSIONS] = {
    [ABOVE_HEADER] = "left out, as above the header",
    [COMMENT] = "left out, as a comment",
    [TOTAL] = "left out, as a total",
    [NO_TOKENS] = "left out, for a length of 0",
    [IN_QUOTES] = "read as part of an earlier row, whose quotes span lines",
};

typedef struct row {
    size_t line;
    size_t filled; /* the cells up to the last that is not empty */
    char first[CELL_BYTES], lengths[2][CELL_BYTES];
    uint32_t counts[2];
    bool is_count[2];
} row;

static bool is_space(char c)
{
    return isspace((unsigned char)c) != 0;
}

/* Gives the start of the next cell, without its quotes and outer spaces. False after a
 * row's last. */
static bool read_cell(reader *r, char cell[CELL_BYTES])
{
    size_t size = 0;
    bool is_quoted = false, has_quotes = false;
    for (; r->at < r->end && (is_quoted || (*r->at != r->separator && *r->at != '\n')); r->at++) {
        r->line += *r->at == '\n';
        if (*r->at == '"' && !r->ignores_quotes && (size == 0 || has_quotes)) {
            is_quoted = !is_quoted;
            has_quotes = true;
        } else if (size + 1 < CELL_BYTES && (size || !is_space(*r->at))) {
            cell[size++] = (char)(*r->at ? *r->at : '?');
        }
    }
    while (size && is_space(cell[size - 1]))
        size--;
    cell[size] = 0;
    r->has_open_quote = is_quoted;
    bool has_more = r->at < r->end && *r->at != '\n';
    r->line += !has_more;
    r->at += r->at < r->end;
    return has_more;
}

static void simplify(char *cell)
{
    char *out = cell;
    for (const char *c = cell; *c; c++) {
        if (isalnum((unsigned char)*c))
            *out++ = (char)tolower((unsigned char)*c);
    }
    *out = 0;
}

/* Where two columns have such a name, the earlier name in the list wins. */
static bool read_header(reader *r)
{
    size_t ranks[2] = {NO_COLUMN, NO_COLUMN};
    r->width = 0;
    for (bool has_more = true; has_more; r->width++) {
        char cell[CELL_BYTES];
        has_more = read_cell(r, cell);
        simplify(cell);
        for (size_t which = 0; which < 2; which++) {
            for (size_t rank = 0; rank < TD_MIN(TD_COUNT(column_names[0]), ranks[which]); rank++) {
                if (strcmp(cell, column_names[which][rank]) == 0) {
                    ranks[which] = rank;
                    r->columns[which] = r->width;
                }
            }
        }
    }
    return ranks[0] != NO_COLUMN && ranks[1] != NO_COLUMN;
}

/* Gives the header's start, and leaves the reader after it; NULL after saying why not. */
static const char *find_header(reader *r)
{
    for (size_t line = 1; line <= MAX_LINES_ABOVE && r->at < r->end; line++) {
        const char *start = r->at, *end = memchr(start, '\n', (size_t)(r->end - start));
        for (const char *separator = ",;\t|"; *separator; separator++) {
            r->at = start;
            r->line = line;
            r->separator = *separator;
            if (read_header(r) && !r->has_open_quote)
                return start;
        }
        r->at = end ? end + 1 : r->end;
    }
    cli_fail(CLI_FAILED,
             "%s has no header that names its columns; it needs ContextTokens and "
             "GeneratedTokens (or prompt_tokens and output_tokens)",
             r->path);
    return NULL;
}

/* The bytes of a mark between thousands: a point, a comma, an apostrophe or any width of space. */
static size_t group_mark(const char *text)
{
    static const char *const marks[] = {",",           ".", "'", " ", "\xc2\xa0", "\xe2\x80\xaf",
                                        "\xe2\x80\x99"};
    for (size_t i = 0; i < TD_COUNT(marks); i++) {
        if (strncmp(text, marks[i], strlen(marks[i])) == 0)
            return strlen(marks[i]);
    }
    return 0;
}

/* A count is whole, so 4.808 is 4808 and 4808.0 is too. But 4.000 could be either, and
 * is refused. */
static bool parse_count(const char *text, char separator, uint32_t *out)
{
    const char *digits = "0123456789";
    size_t first = strspn(text, digits);
    uint64_t value = first > 0 && first < 10 ? strtoull(text, NULL, 10) : UINT32_MAX;
    const char *at = text + first;
    while (first <= 3 && value && value <= SIM_MAX_TOKENS && group_mark(at) &&
           strspn(at + group_mark(at), digits) == 3) {
        bool may_be_decimal = *at == '.' || (*at == ',' && separator != ',');
        if (may_be_decimal && at == text + first && strcmp(at + 1, "000") == 0)
            return false;
        if (*at == '.' && separator == ',')
            break;
        at += group_mark(at);
        value = value * 1000 + strtoull(at, NULL, 10);
        at += 3;
    }
    if (*at == '.' || *at == ',')
        at += 1 + strspn(at + 1, "0");
    *out = (uint32_t)value;
    return *at == 0 && value <= SIM_MAX_TOKENS;
}

static row read_row(reader *r)
{
    row out = {.line = r->line};
    bool has_more = true;
    for (size_t column = 0; has_more; column++) {
        char cell[CELL_BYTES] = "";
        has_more = read_cell(r, cell);
        if (cell[0])
            out.filled = column + 1;
        if (column == 0)
            memcpy(out.first, cell, CELL_BYTES);
        for (size_t which = 0; which < 2; which++) {
            if (column == r->columns[which])
                memcpy(out.lengths[which], cell, CELL_BYTES);
        }
    }
    for (size_t which = 0; which < 2; which++)
        out.is_count[which] = parse_count(out.lengths[which], r->separator, &out.counts[which]);
    return out;
}

static bool has_counts(const row *given)
{
    return given->is_count[0] && given->is_count[1];
}

static bool is_total(const row *given)
{
    char cell[CELL_BYTES];
    memcpy(cell, given->first, CELL_BYTES);
    simplify(cell);
    return strcmp(cell, "total") == 0 || strcmp(cell, "totals") == 0 || strcmp(cell, "sum") == 0 ||
           strcmp(cell, "grandtotal") == 0;
}

/* A row whose first cell is like "#12" is numbered, unless that cell is a length. Old programs end
 * a file with Ctrl-Z. */
static bool is_comment(const row *given)
{
    const char *cell = given->first;
    bool is_numbered = cell[0] == '#' && cell[1] && !cell[1 + strspn(cell + 1, "0123456789")];
    return (cell[0] == '#' && !(is_numbered && has_counts(given))) || cell[0] == '\x1a';
}

/* Adds the lines from the reader's place up to `end` that would be requests on their own, after
 * the first `skipped` of them. */
static void find_requests(reader r, const char *end, size_t skipped, sim_lines *found)
{
    while (r.at < end) {
        const char *line_end = memchr(r.at, '\n', (size_t)(end - r.at));
        reader quoted = r;
        quoted.end = line_end ? line_end : end;
        reader bare = quoted;
        bare.ignores_quotes = true;
        row as_quoted = read_row(&quoted), as_bare = read_row(&bare);
        bool is_request = has_counts(&as_quoted) || has_counts(&as_bare);
        if (is_request && skipped)
            skipped--;
        else if (is_request)
            sim_lines_add(found, r.line);
        r.at = line_end ? line_end + 1 : end;
        r.line++;
    }
}

/* `again` is at the row's start. A row with a bad length may only be the header once more. */
static bool check_row(const row *given, reader again)
{
    const reader r = again;
    if (given->filled > r.width)
        return !cli_fail(CLI_FAILED,
                         "%s, line %zu: it has %zu cells, and the header %zu; put quotes "
                         "around any that holds a '%c'",
                         r.path, given->line, given->filled, r.width, r.separator);
    if (has_counts(given) ||
        (read_header(&again) && memcmp(again.columns, r.columns, sizeof(r.columns)) == 0))
        return true;
    size_t which = given->is_count[0] ? 1 : 0;
    return !cli_fail(CLI_FAILED,
                     "%s, line %zu: the %s length is \"%s\"; write a whole number of tokens up "
                     "to %u, in plain digits",
                     r.path, given->line, which ? "output" : "prompt", given->lengths[which],
                     SIM_MAX_TOKENS);
}

/* Reads a row, which becomes a request, an omission or an error. Only one that holds no length is
 * passed over: an empty one, a comment in words, or the header again. */
static bool take_row(reader *r, cli_text *requests, sim_lines omitted[OMISSIONS])
{
    reader start = *r;
    row next = read_row(r);
    if (r->has_open_quote)
        return !cli_fail(CLI_FAILED,
                         "%s, line %zu: a quote is never closed, and would hide the rows after it; "
                         "close it or remove it",
                         r->path, next.line);
    if (r->line > next.line + 1)
        find_requests(start, r->at, has_counts(&next) ? 1 : 0, &omitted[IN_QUOTES]);

    if (is_comment(&next) || is_total(&next)) {
        if (strpbrk(next.lengths[0], "0123456789") && strpbrk(next.lengths[1], "0123456789"))
            sim_lines_add(&omitted[is_comment(&next) ? COMMENT : TOTAL], next.line);
        return true;
    }
    if (next.filled && !check_row(&next, start))
        return false;
    sim_request request = {.prompt = next.counts[0], .output = next.counts[1], .line = next.line};
    if (has_counts(&next) && request.prompt && request.output)
        cli_text_append(requests, (const char *)&request, sizeof(request));
    else if (has_counts(&next))
        sim_lines_add(&omitted[NO_TOKENS], next.line);
    return true;
}

static bool read_requests(const char *path, const cli_text *text, cli_text *requests)
{
    reader r = {
        .path = path, .at = text->data, .end = text->size ? text->data + text->size : text->data};
    const char *header = find_header(&r);
    if (!header)
        return false;
    sim_lines omitted[OMISSIONS] = {0};
    reader top = r;
    top.at = text->data;
    top.line = 1;
    find_requests(top, header, 0, &omitted[ABOVE_HEADER]);
    while (r.at < r.end) {
        if (!take_row(&r, requests, omitted))
            return false;
    }
    for (omission why = 0; why < OMISSIONS; why++) {
        if (omitted[why].run_count)
            cli_fail(CLI_DONE, "warning: %s, %s: %s", path, sim_lines_describe(&omitted[why]).text,
                     omission_texts[why]);
    }
    return requests->size ||
           !cli_fail(CLI_FAILED, "%s has no request with a prompt and an output", path);
}

bool sim_read_lengths(const char *path, sim_workload *out)
{
    cli_text text, requests = {0};
    if (!cli_read_text(path, &text))
        return false;
    bool is_read = read_requests(path, &text, &requests);
    free(text.data);
    if (!is_read) {
        free(requests.data);
        return false;
    }
    *out = (sim_workload){(sim_request *)requests.data,
                          (uint32_t)(requests.size / sizeof(sim_request))};
    return true;
}
