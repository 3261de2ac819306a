#include "common/wording.h"

#include <stdio.h>
#include <string.h>

#define PARAM(field) "tandem_engine_params." field

/* Each comes before any that is a prefix of it. */
static const struct {
    const char *in_library, *in_command;
} names[] = {
    {PARAM("context"), "--context"},
    {PARAM("device_kv_tokens"), "--device-kv-tokens"},
    {PARAM("device_memory_bytes"), "--device-memory"},
    {PARAM("device = "), "--device "},
    {PARAM("device"), "--device"},
    {PARAM("draft_device"), "--draft-device"},
    {PARAM("draft = "), "--draft "},
    {PARAM("draft"), "--draft"},
    {PARAM("host_kv_tokens"), "--host-kv-tokens"},
    {PARAM("host_memory_bytes"), "--host-memory"},
    {PARAM("kv_type"), "--kv-type"},
    {PARAM("profile_path"), "--profile"},
    {PARAM("prompt_cache_bytes"), "--prompt-cache-size"},
    {PARAM("prompt_cache"), "--prompt-cache"},
    {PARAM("quantize"), "--quantize"},
    {PARAM("trace_path"), "--trace"},
    {"tandem_chat_create() with ChatML or a template", "--chat-template chatml or a file"},
    {"tandem_chat_create()", "--chat-template"},
};

void cli_name_flags(char *message)
{
    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++) {
        size_t old_length = strlen(names[i].in_library), new_length = strlen(names[i].in_command);
        for (char *at = message; (at = strstr(at, names[i].in_library)) != NULL; at += new_length) {
            memmove(at + new_length, at + old_length, strlen(at + old_length) + 1);
            memcpy(at, names[i].in_command, new_length);
        }
    }
}

cli_wording cli_with_flags(const char *message)
{
    cli_wording copy;
    snprintf(copy.text, sizeof(copy.text), "%s", message);
    cli_name_flags(copy.text);
    return copy;
}
