#include "diagnostics/simulate/lengths.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "common/cli.h"
#include "common/input.h"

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
    uint32_t empty_requests;
} reader;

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
        if (*r->at == '"' && (size == 0 || has_quotes)) {
            is_quoted = !is_quoted;
            has_quotes = true;
        } else if (size + 1 < CELL_BYTES && (size || !is_space(*r->at))) {
            cell[size++] = (char)(*r->at ? *r->at : '?');
        }
    }
    while (size && is_space(cell[size - 1]))
        size--;
    cell[size] = 0;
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

static bool find_header(reader *r)
{
    for (size_t line = 1; line <= MAX_LINES_ABOVE && r->at < r->end; line++) {
        const char *start = r->at, *end = memchr(start, '\n', (size_t)(r->end - start));
        for (const char *separator = ",;\t|"; *separator; separator++) {
            r->at = start;
            r->line = line;
            r->separator = *separator;
            if (read_header(r))
                return true;
        }
        r->at = end ? end + 1 : r->end;
    }
    return !cli_fail(CLI_FAILED,
                     "%s has no header that names its columns; it needs ContextTokens and "
                     "GeneratedTokens (or prompt_tokens and output_tokens)",
                     r->path);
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

static bool names_a_total(char *cell)
{
    simplify(cell);
    return strcmp(cell, "total") == 0 || strcmp(cell, "totals") == 0 || strcmp(cell, "sum") == 0 ||
           strcmp(cell, "grandtotal") == 0;
}

/* Leaves the counts 0 for a row that is no request: an empty one, a total, a comment or the header
 * again. */
static bool read_row(reader *r, uint32_t counts[2])
{
    reader again = *r;
    size_t line = r->line, filled = 0;
    char cells[2][CELL_BYTES] = {""}, cell[CELL_BYTES];
    bool has_more = true, is_note = false;
    for (size_t column = 0; has_more; column++) {
        has_more = read_cell(r, cell);
        filled = cell[0] ? column + 1 : filled;
        for (size_t which = 0; which < 2; which++) {
            if (column == r->columns[which])
                memcpy(cells[which], cell, CELL_BYTES);
        }
        is_note |= column == 0 && (cell[0] == '#' || cell[0] == '\x1a' || names_a_total(cell));
    }
    if (filled == 0 || is_note)
        return true;
    if (filled > r->width)
        return !cli_fail(CLI_FAILED,
                         "%s, line %zu: it has %zu cells, and the header %zu; put quotes "
                         "around any that holds a '%c'",
                         r->path, line, filled, r->width, r->separator);
    for (size_t which = 0; which < 2; which++) {
        if (parse_count(cells[which], r->separator, &counts[which]))
            continue;
        counts[0] = counts[1] = 0;
        if (read_header(&again) && memcmp(again.columns, r->columns, sizeof(r->columns)) == 0)
            return true;
        return !cli_fail(CLI_FAILED,
                         "%s, line %zu: the %s length is \"%s\"; write a whole number of tokens up "
                         "to %u, in plain digits",
                         r->path, line, which ? "output" : "prompt", cells[which], SIM_MAX_TOKENS);
    }
    r->empty_requests += counts[0] == 0 || counts[1] == 0;
    return true;
}

bool sim_read_lengths(const char *path, sim_workload *out)
{
    cli_text text, requests = {0};
    if (!cli_read_text(path, &text))
        return false;
    reader r = {
        .path = path, .at = text.data, .end = text.size ? text.data + text.size : text.data};
    bool is_good = find_header(&r);
    while (is_good && r.at < r.end) {
        uint32_t counts[2] = {0};
        is_good = read_row(&r, counts);
        if (counts[0] && counts[1])
            cli_text_append(&requests, (const char *)&(sim_request){counts[0], counts[1], 0},
                            sizeof(sim_request));
    }
    free(text.data);
    if (is_good && requests.size == 0)
        is_good = !cli_fail(CLI_FAILED, "%s has no request with a prompt and an output", path);
    if (!is_good) {
        free(requests.data);
        return false;
    }
    if (r.empty_requests)
        cli_fail(CLI_DONE,
                 "warning: %u rows of %s are left out, as they have no prompt or no output",
                 r.empty_requests, path);
    *out = (sim_workload){(sim_request *)requests.data,
                          (uint32_t)(requests.size / sizeof(sim_request))};
    return true;
}
