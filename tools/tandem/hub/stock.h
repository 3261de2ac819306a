/* The whole models that the cache holds of one repository, under the names that run them. */
#ifndef TD_HUB_STOCK_H
#define TD_HUB_STOCK_H

#include <time.h>

#include "hub/cache.h"

typedef struct hub_stored {
    hub_text name;     /* such as hf:OWNER/NAME@v2:Q8_0 */
    hub_text revision; /* the commit, if no branch or tag has it */
    hub_commit commit;
    hub_text entry; /* the GGUF file to open; empty for the folder */
    json_t *files;  /* a listing, as in choose.h */
    uint64_t bytes;
    time_t downloaded;
} hub_stored;

/* A commit that several revisions have gives a model for each. */
typedef struct hub_stock {
    hub_cache cache;
    hub_stored *models; /* in the order of their names */
    size_t count;
    uint64_t bytes;       /* that the repository takes; a file that models share counts once */
    uint64_t other_bytes; /* of those, in unfinished downloads and files that are no model's */
} hub_stock;

/* The repositories in the cache at `root`, in order, for free(). A cache that is not there has
 * none. */
bool hub_stock_repositories(const char *root, hub_name **out, size_t *count, tandem_error *err);

/* Of `repository` only the owner and the model count. */
hub_stock hub_stock_take(const char *root, const hub_name *repository);
void hub_stock_free(hub_stock *stock);

#endif
