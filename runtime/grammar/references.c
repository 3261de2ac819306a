#include "grammar/references.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DEPTH 64U /* at which a schema can still be found by its `$id` */
#define MAX_ID_BYTES 512U

bool td_schema_is_base(const json_t *schema)
{
    const char *id = json_string_value(json_object_get(schema, "$id"));
    return id && *id && *id != '#';
}

/* Reads one step of a JSON pointer in a URI's fragment. Gives its end, or NULL if it is
 * too long. */
static const char *read_step(const char *at, char step[256])
{
    size_t length = 0;
    for (; *at && *at != '/' && length < 255; at++) {
        if (at[0] == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            step[length++] = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
            at += 2;
        } else if (at[0] == '~' && (at[1] == '0' || at[1] == '1')) {
            step[length++] = *++at == '0' ? '~' : '/';
        } else {
            step[length++] = *at;
        }
    }
    step[length] = '\0';
    return length < 255 ? at : NULL;
}

static json_t *follow(json_t *found, const char *pointer, json_t **base)
{
    *base = found;
    for (char step[256], *end; found && pointer && *pointer == '/';) {
        if (td_schema_is_base(found))
            *base = found;
        pointer = read_step(pointer + 1, step);
        size_t index = strtoul(step, &end, 10);
        found = json_is_array(found) && *step && !*end ? json_array_get(found, index)
                                                       : json_object_get(found, step);
    }
    return pointer && !*pointer ? found : NULL;
}

/* A name that two schemas have stands for neither. */
static void note_id(td_claims *claims, const char *prefix, const json_t *id, json_t *schema)
{
    char name[MAX_ID_BYTES];
    if (!json_is_string(id))
        return;
    int length = snprintf(name, sizeof(name), "%s%s", prefix, json_string_value(id));
    if (length <= 0 || (size_t)length >= sizeof(name))
        return;
    if (name[length - 1] == '#')
        name[length - 1] = '\0';
    const json_t *known = json_object_get(claims->ids, name);
    if (json_object_set(claims->ids, name, known && known != schema ? json_null() : schema) != 0)
        td_net_no_memory(claims->net);
}

static void note_ids(td_claims *claims, json_t *json, unsigned depth)
{
    const char *key;
    json_t *inner;
    size_t i;
    if (depth == MAX_DEPTH || !td_net_spend(claims->net, 2))
        return;
    note_id(claims, "", json_object_get(json, "$id"), json);
    note_id(claims, "", json_object_get(json, "id"), json);
    note_id(claims, "#", json_object_get(json, "$anchor"), json);
    json_object_foreach (json, key, inner)
        note_ids(claims, inner, depth + 1);
    json_array_foreach (json, i, inner)
        note_ids(claims, inner, depth + 1);
}

static json_t *by_id(td_claims *claims, const char *id, size_t length)
{
    char name[MAX_ID_BYTES];
    if (length >= sizeof(name))
        return NULL;
    if (!claims->ids) {
        claims->ids = td_claims_keep(claims, json_object());
        note_ids(claims, claims->root, 0);
    }
    snprintf(name, sizeof(name), "%.*s", (int)length, id);
    json_t *found = json_object_get(claims->ids, name);
    return json_is_object(found) ? found : NULL;
}

json_t *td_schema_resolve(td_claims *claims, const char *reference, json_t **base)
{
    size_t length = strcspn(reference, "#");
    const char *fragment = reference + length + (reference[length] == '#');
    json_t *found;
    if (*fragment && *fragment != '/') {
        found = by_id(claims, reference, strlen(reference));
    } else if (length > 0) {
        found = follow(by_id(claims, reference, length), fragment, base);
    } else {
        /* Many schemas give their parts an `$id`, and still mean the top. */
        found = follow(*base, fragment, base);
        if (!found)
            found = follow(claims->root, fragment, base);
    }
    if (!found)
        td_net_refuse(claims->net,
                      " is \"%.100s\", but must point into this schema, as #/$defs/NAME does",
                      reference);
    return found;
}
