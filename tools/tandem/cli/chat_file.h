/* A saved conversation, as docs/chat.md specifies it. */
#ifndef TD_CLI_CHAT_FILE_H
#define TD_CLI_CHAT_FILE_H

#include <jansson.h>
#include <stdbool.h>

/* An object for json_decref(), whose "messages" are perhaps a system message and then pairs of user
 * and assistant, and whose "settings", if any, are an object. NULL after saying why. */
json_t *cli_chat_file_read(const char *path);

/* Replaces nothing but another conversation, and that only once the new one is whole on disk.
 * False after saying why. */
bool cli_chat_file_write(const char *path, const char *model, json_t *settings, json_t *messages);

#endif
