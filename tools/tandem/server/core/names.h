/* A short list of names from a request, which is safe to put in a header or in the log. */
#ifndef TD_SERVER_CORE_NAMES_H
#define TD_SERVER_CORE_NAMES_H

#include <stdbool.h>

#define SRV_NAMES_SEPARATOR ", "

/* Zero is an empty one. */
typedef struct srv_names {
    char text[768];
} srv_names;

/* Adds a name or a path, unless it is there. It is cut short if it is long, loses the indexes in
 * its brackets, and has '?' for any odd character. A full list ends in "...". */
void srv_names_add(srv_names *names, const char *name);

/* Whether the name is in a list that has SRV_NAMES_SEPARATOR between its names. */
bool srv_names_have(const char *list, const char *name);

#endif
