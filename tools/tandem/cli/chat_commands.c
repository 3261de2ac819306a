#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cli/chat.h"
#include "cli/chat_file.h"
#include "cli/show.h"
#include "cli/wrap.h"
#include "common/cli.h"

#define SPACES " \t\n"

/* `rest` follows the command's name and the spaces after it. */
typedef void command_fn(cli_chat *c, char *rest);

/* NOLINTBEGIN(readability-non-const-parameter): they share one type. */
static void leave(cli_chat *c, char *rest)
{
    (void)rest;
    c->is_over = true;
}

static void clear(cli_chat *c, char *rest)
{
    (void)rest;
    while (json_array_size(c->messages) > cli_chat_first_turn(c->messages))
        json_array_remove(c->messages, json_array_size(c->messages) - 1);
    c->forgotten = 0;
}

static void help(cli_chat *c, char *rest)
{
    (void)c, (void)rest;
    fputs("  /system TEXT     set the system message; without TEXT, remove it\n"
          "  /set NAME VALUE  change a setting, such as temperature; alone, list them\n"
          "  /save FILE       save the conversation and the settings that you chose\n"
          "  /load FILE       go on with a saved conversation, in place of this one\n"
          "  /clear           forget the conversation, but for the system message\n"
          "  /exit            leave, as Ctrl-D does\n"
          "Ctrl-C stops a reply. A backslash at the end of a line continues the message.\n",
          stderr);
}
/* NOLINTEND(readability-non-const-parameter) */

static void set_system(cli_chat *c, char *rest)
{
    if (cli_chat_first_turn(c->messages))
        json_array_remove(c->messages, 0);
    if (*rest)
        cli_chat_insert(c->messages, 0, "system", (cli_text){rest, strlen(rest)});
}

static void trim_end(char *text)
{
    for (size_t length = strlen(text); length && strchr(SPACES, text[length - 1]); length--)
        text[length - 1] = '\0';
}

static void set(cli_chat *c, char *rest)
{
    if (!*rest) {
        cli_chat_settings_print(&c->settings, stderr);
        return;
    }
    trim_end(rest);
    char *name_end = rest + strcspn(rest, SPACES "=");
    const char *value = name_end + strspn(name_end, SPACES "=");
    *name_end = '\0';
    tandem_error err;
    if (!cli_chat_settings_set(&c->settings, rest, value, &err))
        cli_fail(CLI_FAILED, "%s", err.message);
}

/* No shell has seen it, so this drops quotes around it, as a dragged file has, and expands ~/. */
static bool read_path(char *rest, char path[PATH_MAX])
{
    trim_end(rest);
    size_t length = strlen(rest);
    if (length > 1 && strchr("'\"", rest[0]) && rest[length - 1] == rest[0]) {
        rest[length - 1] = '\0';
        rest++;
    }
    const char *home = strncmp(rest, "~/", 2) == 0 ? getenv("HOME") : NULL;
    if (!*rest || strcmp(rest, "-") == 0)
        return !cli_fail(CLI_FAILED, "name a file after the command, such as chat.json");
    return snprintf(path, PATH_MAX, "%s%s", home ? home : "", home ? rest + 1 : rest) < PATH_MAX ||
           !cli_fail(CLI_FAILED, "the file's name is too long");
}

static void save(cli_chat *c, char *rest)
{
    char path[PATH_MAX];
    json_t *settings = cli_chat_settings_save(&c->settings);
    if (read_path(rest, path) &&
        cli_chat_file_write(path, c->run->options->model, settings, c->messages))
        fprintf(stderr, "tandem: saved %zu messages in %s\n", json_array_size(c->messages), path);
    json_decref(settings);
}

static void replay(const json_t *messages)
{
    size_t first = cli_chat_first_turn(messages);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *content = json_object_get(json_array_get(messages, i), "content");
        bool is_reply = i >= first && (i - first) % 2 == 1;
        const char *mark = is_reply ? "" : "> ";
        if (i < first)
            mark = "> /system ";
        cli_wrap wrap = {.column = strlen(mark)};
        cli_text text =
            cli_wrap_push(&wrap, json_string_value(content), json_string_length(content),
                          cli_terminal_columns(stderr), true);
        fputs(mark, stderr);
        cli_show_text(stderr, text.data, text.size);
        fputs(is_reply ? "\n\n" : "\n", stderr);
        cli_wrap_free(&wrap);
    }
}

static void load(cli_chat *c, char *rest)
{
    char path[PATH_MAX];
    json_t *saved = read_path(rest, path) ? cli_chat_file_read(path) : NULL;
    if (!saved)
        return;
    tandem_error err;
    if (cli_chat_settings_load(&c->settings, json_object_get(saved, "settings"), &err)) {
        json_decref(c->messages);
        c->messages = json_incref(json_object_get(saved, "messages"));
        c->forgotten = 0;
        replay(c->messages);
        fprintf(stderr, "tandem: loaded %zu messages from %s\n", json_array_size(c->messages),
                path);
    } else {
        cli_fail(CLI_FAILED, "%s: %s", path, err.message);
    }
    json_decref(saved);
}

static const struct {
    const char *name;
    command_fn *obey;
    bool needs_template;
} commands[] = {
    {"/system", set_system, true}, {"/set", set, false},     {"/save", save, true},
    {"/load", load, true},         {"/clear", clear, false}, {"/exit", leave, false},
    {"/quit", leave, false},       {"/bye", leave, false},   {"/help", help, false},
    {"/?", help, false},
};

/* A slash and letters. A path such as /etc/hosts starts a message, not a command. */
static size_t command_length(const char *text)
{
    size_t length = text[0] == '/';
    while (length && (islower((unsigned char)text[length]) || text[length] == '?'))
        length++;
    return length > 1 && (!text[length] || isspace((unsigned char)text[length])) ? length : 0;
}

bool cli_chat_obey(cli_chat *chat, char *text)
{
    size_t length = command_length(text);
    if (length == 0)
        return false;
    char *rest = text + length + strspn(text + length, SPACES);
    for (size_t i = 0; i < sizeof(commands) / sizeof(commands[0]); i++) {
        if (strlen(commands[i].name) != length || strncmp(text, commands[i].name, length) != 0)
            continue;
        if (commands[i].needs_template && chat->is_raw)
            cli_fail(CLI_FAILED, "%s needs a chat template", commands[i].name);
        else
            commands[i].obey(chat, rest);
        return true;
    }
    cli_fail(CLI_FAILED, "that is no command; to send it, put a space before it");
    help(chat, rest);
    return true;
}
