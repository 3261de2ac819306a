#include "cli/show.h"

#include <stdlib.h>
#include <unistd.h>

void cli_show_text(FILE *to, const char *text, size_t size)
{
    bool is_terminal = isatty(fileno(to));
    for (size_t i = 0; i < size; i++) {
        unsigned char c = (unsigned char)text[i];
        if (is_terminal && c == 0xc2 && i + 1 < size && (unsigned char)text[i + 1] < 0xa0)
            i++; /* U+0080 to U+009F */
        else if (!is_terminal || c == '\n' || c == '\t' || (c >= ' ' && c != 0x7f))
            putc(c, to);
    }
    fflush(to);
}

void cli_show_dimmed(const char *text, size_t size)
{
    const char *no_color = getenv("NO_COLOR");
    bool is_dimmed = isatty(STDERR_FILENO) && !(no_color && *no_color);
    fputs(is_dimmed ? "\033[2m" : "", stderr);
    cli_show_text(stderr, text, size);
    fputs(is_dimmed ? "\033[0m" : "", stderr);
}

void cli_show_reasoning(const tandem_event *event, bool *is_open)
{
    if (event->reasoning_len) {
        cli_show_dimmed(event->reasoning, event->reasoning_len);
        *is_open = true;
    }
    if (*is_open && (event->text_len || event->finish != TANDEM_FINISH_NONE)) {
        fputs("\n\n", stderr);
        *is_open = false;
    }
}
