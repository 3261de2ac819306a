/* The root of an engine's keys: all that the bits of its pages depend on, but for the text.
 *
 * Samples of the weights cannot tell every fine-tune from its base, so each file is hashed whole.
 * That is done once. The result is kept in Tandem's own cache (os/cache.h) under the file's
 * *stamp*, which any write to it changes. */
#ifndef TD_DISK_IDENTITY_H
#define TD_DISK_IDENTITY_H

#include "disk/key.h"
#include "exec/exec.h"

typedef struct td_identity {
    td_digest weights; /* of the contents of the files, and the settings */
    td_digest stamps;  /* of the files, before they were hashed */
} td_identity;

/* Call it before the weights load. Of `params`, it uses the log and the progress, to cancel by. */
tandem_status td_identify(const td_checkpoint *checkpoint, const tandem_engine_params *params,
                          td_identity *out, tandem_error *err);

/* Call it once they have loaded. Fails if a file has changed meanwhile. */
tandem_status td_root_key(const td_identity *identity, const td_placement *placement,
                          const char *quantize, td_digest *out, tandem_error *err);

#endif
