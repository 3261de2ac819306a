#include "cli/editor.h"

#include <errno.h>
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "common/cli.h"
#include "common/signals.h"

#define HISTORY_MESSAGES 1000
#define POLL_MS 50

/* A terminal in this mode brackets what is pasted. */
#define PASTE_MODE_ON "\033[?2004h"
#define PASTE_MODE_OFF "\033[?2004l"
#define PASTE_START "\033[200~"
#define PASTE_END L"\033[201~"

struct cli_editor {
    EditLine *line;
    History *history;
    bool has_escapes, is_continuing, was_interrupted;
};

static atomic_bool was_resized, was_resumed;

static void on_terminal_change(int number)
{
    atomic_store(number == SIGWINCH ? &was_resized : &was_resumed, true);
}

static cli_editor *editor_of(EditLine *line)
{
    void *editor = NULL;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor;
}

static char *prompt(EditLine *line)
{
    return editor_of(line)->is_continuing ? ". " : "> ";
}

static void set_editing(const cli_editor *editor, bool is_editing)
{
    el_set(editor->line, EL_PREP_TERM, is_editing);
    if (editor->has_escapes)
        fputs(is_editing ? PASTE_MODE_ON : PASTE_MODE_OFF, stderr);
}

/* It polls, since a signal that one of the engine's threads takes would not end a read. */
static bool read_byte(cli_editor *editor, char *out)
{
    for (;;) {
        editor->was_interrupted |= cli_take_interrupt();
        if (editor->was_interrupted || cli_must_quit())
            return false;
        if (atomic_exchange(&was_resized, false))
            el_resize(editor->line);
        if (atomic_exchange(&was_resumed, false)) { /* the shell has reset the terminal */
            set_editing(editor, false);
            set_editing(editor, true);
            el_set(editor->line, EL_REFRESH);
        }
        if (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, POLL_MS) <= 0)
            continue;
        ssize_t got = read(STDIN_FILENO, out, 1);
        if (got >= 0 || (errno != EINTR && errno != EAGAIN))
            return got == 1;
    }
}

/* 1, or 0 if there is no more. Bytes that are no character become U+FFFD. */
static int read_character(EditLine *line, wchar_t *out)
{
    mbstate_t state = {0};
    for (char byte; read_byte(editor_of(line), &byte);) {
        size_t size = mbrtowc(out, &byte, 1, &state);
        if (size == (size_t)-2)
            continue;
        *out = size == (size_t)-1 || *out > 0x10ffff ? 0xfffd : *out;
        return 1;
    }
    *out = L'\0';
    return 0;
}

/* Inserts all that was pasted, so that its line ends and tabs are not taken for keys. */
static unsigned char insert_paste(EditLine *line, int key)
{
    (void)key;
    size_t count = 0, end_count = wcslen(PASTE_END);
    wchar_t *text = cli_calloc(1, sizeof(*text)), c, line_end = L'\0';
    while (read_character(line, &c)) {
        bool ends_line = c == L'\r' || c == L'\n';
        bool completes_pair = ends_line && line_end && c != line_end;
        line_end = ends_line && !completes_pair ? c : L'\0';
        if (completes_pair || c == L'\0')
            continue;
        text = cli_realloc(text, (count + 2) * sizeof(*text));
        text[count++] = ends_line ? L'\n' : c;
        if (count >= end_count && wmemcmp(text + count - end_count, PASTE_END, end_count) == 0) {
            count -= end_count;
            break;
        }
    }
    text[count] = L'\0';
    el_winsertstr(line, text);
    free(text);
    return CC_REFRESH;
}

cli_editor *cli_editor_open(void)
{
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0)
        setlocale(LC_CTYPE, "C.UTF-8");
    cli_editor *editor = cli_calloc(1, sizeof(*editor));
    const char *terminal = getenv("TERM");
    editor->has_escapes = isatty(STDERR_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
    EditLine *line = editor->line = el_init("tandem", stdin, stderr, stderr);
    editor->history = history_init();
    if (!line || !editor->history)
        cli_out_of_memory();

    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_MESSAGES);
    history(editor->history, &event, H_SETUNIQUE, 1);
    el_set(line, EL_CLIENTDATA, editor);
    el_set(line, EL_EDITOR, "emacs");
    el_set(line, EL_HIST, history, editor->history);
    el_set(line, EL_PROMPT, prompt);
    el_set(line, EL_GETCFN, read_character);
    el_set(line, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(line, EL_BIND, "^I", "ed-insert", NULL);
    el_set(line, EL_BIND, "\033[3~", "ed-delete-next-char", NULL);
    el_source(line, NULL);
    el_wset(line, EL_ADDFN, L"paste", L"Insert what is pasted", insert_paste);
    el_set(line, EL_BIND, PASTE_START, "paste", NULL);

    struct sigaction action = {.sa_handler = on_terminal_change, .sa_flags = SA_RESTART};
    sigaction(SIGWINCH, &action, NULL);
    sigaction(SIGCONT, &action, NULL);
    return editor;
}

void cli_editor_close(cli_editor *editor)
{
    el_end(editor->line);
    history_end(editor->history);
    free(editor);
}

/* False if the line was not completed. */
static bool read_line(cli_editor *editor, cli_text *out)
{
    int size = 0;
    atomic_store(&was_resumed, false);
    set_editing(editor, true); /* before the prompt, or the terminal would echo what is typed */
    const char *line = el_gets(editor->line, &size);
    set_editing(editor, false);
    if (!line || size <= 0 || editor->was_interrupted || cli_must_quit())
        return false;
    size_t length = strlen(line);
    length -= length > 0 && line[length - 1] == '\n';
    editor->is_continuing = length > 0 && line[length - 1] == '\\';
    cli_text_append(out, line, length);
    if (editor->is_continuing)
        out->data[out->size - 1] = '\n';
    return true;
}

cli_typed cli_editor_read(cli_editor *editor, cli_text *out)
{
    *out = (cli_text){0};
    editor->is_continuing = editor->was_interrupted = false;
    do {
        if (!read_line(editor, out)) {
            fputc('\n', stderr);
            return editor->was_interrupted ? CLI_TYPED_INTERRUPT : CLI_TYPED_END;
        }
    } while (editor->is_continuing);
    HistEvent event;
    if (out->size)
        history(editor->history, &event, H_ENTER, out->data);
    return CLI_TYPED_MESSAGE;
}
