#include "server/core/transcript.h"

#include <stdlib.h>
#include <string.h>

#include "server/core/values.h"

static void close_message(srv_transcript *t)
{
    if (!t->messages)
        t->messages = srv_pack("[]");
    if (!t->open)
        return;
    if (t->content.size || !json_object_get(t->open, "tool_calls"))
        srv_set(t->open, "content", srv_take_text(&t->content));
    if (t->reasoning.size)
        srv_set(t->open, "reasoning_content", srv_take_text(&t->reasoning));
    srv_append(t->messages, t->open);
    t->open = NULL;
}

void srv_transcript_turn(srv_transcript *transcript, const char *role)
{
    if (strcmp(role, "developer") == 0)
        role = "system";
    if (srv_is(json_object_get(transcript->open, "role"), role))
        return;
    close_message(transcript);
    transcript->open = srv_pack("{ss}", "role", role);
}

void srv_transcript_result(srv_transcript *transcript, json_t *call_id)
{
    close_message(transcript);
    transcript->open = srv_pack("{sssO*}", "role", "tool", "tool_call_id", call_id);
}

void srv_transcript_say(srv_transcript *transcript, cli_text text)
{
    srv_add_paragraph(&transcript->content, text);
}

void srv_transcript_leave_out(srv_transcript *transcript)
{
    static char note[] = "[This part is left out: the model reads only text.]";
    srv_transcript_say(transcript, (cli_text){note, strlen(note)});
}

void srv_transcript_think(srv_transcript *transcript, cli_text text)
{
    if (text.size == 0)
        return;
    srv_transcript_turn(transcript, "assistant");
    srv_add_paragraph(&transcript->reasoning, text);
}

void srv_transcript_call(srv_transcript *transcript, json_t *call_id, json_t *name,
                         json_t *arguments)
{
    srv_transcript_turn(transcript, "assistant");
    if (!json_object_get(transcript->open, "tool_calls"))
        srv_set(transcript->open, "tool_calls", srv_pack("[]"));
    srv_append(json_object_get(transcript->open, "tool_calls"),
               srv_pack("{sO*sss{sOsO}}", "id", call_id, "type", "function", "function", "name",
                        name, "arguments", arguments));
}

json_t *srv_transcript_finish(srv_transcript *transcript)
{
    close_message(transcript);
    free(transcript->content.data);
    free(transcript->reasoning.data);
    return transcript->messages;
}
