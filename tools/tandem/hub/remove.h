/* Removing from the cache. A snapshot's link is followed only to one of the repository's own blobs.
 * Both calls refuse while any of its files is being downloaded. */
#ifndef TD_HUB_REMOVE_H
#define TD_HUB_REMOVE_H

#include "hub/name.h"

typedef struct hub_removal {
    hub_text name; /* of what went, as `tandem list` had it */
    uint64_t freed_bytes;
} hub_removal;

/* Removes the one model that the name means, but for files that another revision has too. */
bool hub_remove_model(const char *root, const hub_name *name, hub_removal *out, tandem_error *err);

/* Removes every revision and file of the name's repository. */
bool hub_remove_repository(const char *root, const hub_name *name, hub_removal *out,
                           tandem_error *err);

#endif
