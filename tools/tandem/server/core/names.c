#include "server/core/names.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define MAX_NAME_BYTES 64
#define MORE "..."

bool srv_names_have(const char *list, const char *name)
{
    for (size_t length; *list; list += length + strspn(list + length, SRV_NAMES_SEPARATOR)) {
        length = strcspn(list, ",");
        if (strncmp(list, name, length) == 0 && !name[length])
            return true;
    }
    return false;
}

void srv_names_add(srv_names *names, const char *name)
{
    char clean[MAX_NAME_BYTES + 1] = "?";
    for (size_t length = 0; *name && length < MAX_NAME_BYTES; length++) {
        char c = *name++;
        clean[length] = (char)(isalnum((unsigned char)c) || strchr("_-.[]", c) ? c : '?');
        if (c == '[')
            name += strspn(name, "0123456789");
    }
    size_t used = strlen(names->text), room = sizeof(names->text) - used;
    bool fits = room > strlen(clean) + sizeof(SRV_NAMES_SEPARATOR SRV_NAMES_SEPARATOR MORE);
    if (!srv_names_have(names->text, clean) && !srv_names_have(names->text, MORE))
        snprintf(names->text + used, room, "%s%s", used ? SRV_NAMES_SEPARATOR : "",
                 fits ? clean : MORE);
}
