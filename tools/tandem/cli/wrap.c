#include "cli/wrap.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <wchar.h>

#define TAB_COLUMNS 8
#define FENCE "```"

static void move_out(cli_wrap *w, cli_text *held)
{
    if (held->size)
        cli_text_append(&w->out, held->data, held->size);
    held->size = 0;
}

/* A word that is longer than a line is left for the terminal to break. */
static void place_word(cli_wrap *w, size_t columns)
{
    if (!w->has_word && w->word.size && strncmp(w->word.data, FENCE, strlen(FENCE)) == 0)
        w->is_in_code = !w->is_in_code;
    bool fits = w->column + w->gap_columns + w->word_columns <= columns;
    if (columns && !fits && w->has_word && w->word.size && !w->is_in_code && !w->is_in_long_word) {
        cli_text_append(&w->out, "\n", 1);
        w->column = w->gap_columns = w->gap.size = 0;
    }
    w->has_word = w->has_word || w->word.size;
    move_out(w, &w->gap);
    move_out(w, &w->word);
    w->column += w->gap_columns + w->word_columns;
    if (columns && w->column > columns)
        w->column = (w->column - 1) % columns + 1;
    w->gap_columns = w->word_columns = 0;
}

static void take_space(cli_wrap *w, char space, size_t columns)
{
    if (w->word.size)
        place_word(w, columns);
    w->is_in_long_word = false;
    cli_text_append(&w->gap, &space, 1);
    w->gap_columns += space == '\t' ? TAB_COLUMNS - (w->column + w->gap_columns) % TAB_COLUMNS : 1;
    if (w->gap_columns > columns)
        place_word(w, columns);
}

static void take_line_end(cli_wrap *w, size_t columns)
{
    place_word(w, columns);
    cli_text_append(&w->out, "\n", 1);
    w->column = 0;
    w->has_word = w->is_in_long_word = false;
}

/* Scripts with wide characters have no spaces, and may break before any of them. */
static void take_character(cli_wrap *w, const char *bytes, size_t size, int width, size_t columns)
{
    if (width == 2) {
        if (w->word.size)
            place_word(w, columns);
        w->is_in_long_word = false;
    }
    cli_text_append(&w->word, bytes, size);
    w->word_columns += width > 0 ? (size_t)width : 0;
    if (w->word_columns > columns || w->is_in_long_word) {
        place_word(w, columns);
        w->is_in_long_word = true;
    }
}

cli_text cli_wrap_push(cli_wrap *w, const char *text, size_t size, size_t columns, bool is_last)
{
    w->out.size = 0;
    cli_text_append(&w->out, "", 0);
    for (size_t at = 0, length; at < size; at += length) {
        wchar_t c = 0;
        length = mbrtowc(&c, text + at, size - at, &(mbstate_t){0});
        if (length == 0 || length > size - at)
            length = 1;
        if (c == L' ' || c == L'\t')
            take_space(w, text[at], columns);
        else if (c == L'\n')
            take_line_end(w, columns);
        else
            take_character(w, text + at, length, wcwidth(c), columns);
    }
    if (is_last)
        place_word(w, columns);
    return w->out;
}

void cli_wrap_free(cli_wrap *wrap)
{
    free(wrap->gap.data);
    free(wrap->word.data);
    free(wrap->out.data);
}

size_t cli_terminal_columns(FILE *stream)
{
    struct winsize size;
    return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}
