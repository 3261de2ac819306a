/* Opening a model before its weights are downloaded. The library reads their headers from the
 * server, so its own checks decide whether a download is of any use. */
#ifndef TD_HUB_PREVIEW_H
#define TD_HUB_PREVIEW_H

#include "hub/choose.h"
#include "hub/download.h"
#include "tandem/model.h"

/* The choice's other files must be in the snapshot. Weights that the cache has are checked and read
 * there, and struck off the choice, as are small ones if `fetches_small`.
 *
 * False if that fails. Otherwise `*model` is the result, or NULL with the library's reason and its
 * status in `err`. */
bool hub_preview(const hub_download *d, hub_choice *choice, bool fetches_small,
                 tandem_model **model, tandem_error *err);

#endif
