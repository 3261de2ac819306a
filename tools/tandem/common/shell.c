#include "common/shell.h"

#include <string.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,:/@%"

static void append(cli_text *command, const char *text)
{
    cli_text_append(command, text, strlen(text));
}

void cli_shell_append(cli_text *command, const char *before, const char *word)
{
    if (!word)
        return;
    append(command, before);
    if (*word && !word[strspn(word, PLAIN)]) {
        append(command, word);
        return;
    }
    append(command, "'");
    for (; *word; word++) {
        if (*word == '\'')
            append(command, "'\\''");
        else
            cli_text_append(command, word, 1);
    }
    append(command, "'");
}
