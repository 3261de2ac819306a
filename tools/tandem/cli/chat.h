/* A chat on the terminal: what its turns (run_chat.c) and its commands (chat_commands.c) share. */
#ifndef TD_CLI_CHAT_H
#define TD_CLI_CHAT_H

#include "cli/chat_settings.h"
#include "cli/run.h"

typedef struct cli_chat {
    cli_run *run;
    cli_chat_settings settings;
    bool is_raw;
    uint32_t context; /* tokens */
    json_t *messages; /* perhaps a system message, then pairs of user and assistant */
    size_t forgotten; /* how many of the oldest of those pairs' messages prompts leave out */
    size_t replies;
    bool is_over;
    int status;
} cli_chat;

/* The index of the first message that is not the system's. */
size_t cli_chat_first_turn(const json_t *messages);

void cli_chat_insert(json_t *messages, size_t index, const char *role, cli_text content);

/* Does what a command such as /clear says, and may change `text`. False if it is a message. */
bool cli_chat_obey(cli_chat *chat, char *text);

#endif
