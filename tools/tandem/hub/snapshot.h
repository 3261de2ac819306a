/* The parts of a choice that depend on what a snapshot's files say: the shards that an index names,
 * and the modules of a sentence-transformers model. */
#ifndef TD_HUB_SNAPSHOT_H
#define TD_HUB_SNAPSHOT_H

#include "hub/cache.h"
#include "hub/choose.h"

/* A listing of all that a folder may have beside its weights, for json_decref(). A module's files
 * count only `with_weights`, and once the snapshot has the list of modules. */
json_t *hub_snapshot_side_files(const hub_cache *cache, const char *commit, bool with_weights);

/* Adds what the choice's other files name. They must be in the snapshot. */
bool hub_snapshot_complete(const hub_cache *cache, const char *commit, json_t *listing,
                           hub_choice *choice, tandem_error *err);

#endif
