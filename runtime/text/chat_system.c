#include "text/chat_system.h"

#include <string.h>

#include "base/alloc.h"
#include "base/arith.h"

static const struct {
    const char *role, *content;
} probe[] = {
    {"system", "probedfirst"},     {"system", "probedsecond"}, {"user", "probedthird"},
    {"assistant", "probedfourth"}, {"system", "probedfifth"},  {"user", "probedsixth"},
};

static bool has_role(const json_t *message, const char *role)
{
    const char *own = json_string_value(json_object_get(message, "role"));
    return own && strcmp(own, role) == 0;
}

bool td_chat_has_later_system(const json_t *variables)
{
    const json_t *messages = json_object_get(variables, "messages");
    for (size_t i = 1; i < json_array_size(messages); i++) {
        if (has_role(json_array_get(messages, i), "system"))
            return true;
    }
    return false;
}

/* Gives `to` the contents of the messages from `begin` to `end`, as paragraphs. */
static bool join(json_t *to, const json_t *messages, size_t begin, size_t end)
{
    td_bytes text = {0};
    bool has_room = td_bytes_reserve(&text, 1);
    for (size_t i = begin; has_room && i < end; i++) {
        const json_t *content = json_object_get(json_array_get(messages, i), "content");
        has_room = td_bytes_append_text(&text, i > begin ? "\n\n" : "") &&
                   td_bytes_append(&text, json_string_value(content), json_string_length(content));
    }
    has_room =
        has_room && json_object_set_new(to, "content", json_stringn(text.data, text.size)) == 0;
    td_bytes_free(&text);
    return has_room;
}

/* A new user's turn would break the order of roles that some templates insist on, and make others
 * drop the reasoning before it. So that is the last resort. */
static bool fold_run(const json_t *messages, size_t begin, size_t end, json_t *kept)
{
    json_t *first = json_array_get(messages, begin), *next = json_array_get(messages, end);
    json_t *previous = begin ? json_array_get(messages, begin - 1) : NULL;
    if (has_role(previous, "user") || has_role(previous, "tool"))
        return join(previous, messages, begin - 1, end);
    if (previous && has_role(next, "user"))
        return join(next, messages, begin, end + 1);
    if (previous && json_object_set_new(first, "role", json_string("user")) != 0)
        return false;
    return join(first, messages, begin, end) && json_array_append(kept, first) == 0;
}

bool td_chat_fold_system(json_t *variables)
{
    const json_t *messages = json_object_get(variables, "messages");
    json_t *kept = json_array();
    bool has_room = kept != NULL;
    for (size_t begin = 0, end; has_room && begin < json_array_size(messages); begin = end) {
        end = begin;
        while (has_role(json_array_get(messages, end), "system"))
            end++;
        if (end > begin)
            has_room = fold_run(messages, begin, end, kept);
        else
            has_room = json_array_append(kept, json_array_get(messages, end++)) == 0;
    }
    has_room = has_room && json_object_set(variables, "messages", kept) == 0;
    json_decref(kept);
    return has_room;
}

json_t *td_chat_system_probe(json_t *variables)
{
    json_t *copy = json_copy(variables), *messages = json_array();
    bool has_room = json_object_set_new(copy, "messages", messages) == 0;
    for (size_t i = 0; has_room && i < TD_COUNT(probe); i++)
        has_room = json_array_append_new(messages, json_pack("{ssss}", "role", probe[i].role,
                                                             "content", probe[i].content)) == 0;
    if (has_room)
        return copy;
    json_decref(copy);
    return NULL;
}

bool td_chat_keeps_system_in_place(const char *written)
{
    const char *previous = written;
    for (size_t i = 0; i < TD_COUNT(probe); i++) {
        const char *found = strstr(written, probe[i].content);
        if (!found || found < previous)
            return false;
        previous = found;
    }
    return true;
}
