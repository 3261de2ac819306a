/* Finding and opening the drafter that an engine's parameters ask for. */
#ifndef TD_ENGINE_DRAFTER_FILES_H
#define TD_ENGINE_DRAFTER_FILES_H

#include "model/model.h"
#include "tandem/engine.h"

/* Zero is none. */
typedef struct td_drafter_files {
    td_checkpoint *checkpoint; /* NULL for an MTP head that is in the model's own files */
    td_model *network;
} td_drafter_files;

/* The model's MTP head: from its own files, or else from an `mtp-` GGUF beside its own. If there is
 * neither, `out` is none. Both functions leave `out` to be closed, whatever the outcome. */
tandem_status td_open_mtp_head(const td_model *model, td_drafter_files *out, tandem_error *err);

/* A draft model, or a GGUF that holds only an MTP head for `model`. */
tandem_status td_open_drafter(const char *path, const td_model *model, td_drafter_files *out,
                              tandem_error *err);

void td_drafter_files_close(td_drafter_files *files);

/* If params->draft is a path, refuses it unless its ordinary tokens are the model's. Control tokens
 * and padding may differ, as they do between the sizes of one family. */
tandem_status td_check_draft_vocabulary(const tandem_model *model,
                                        const tandem_engine_params *params, tandem_error *err);

#endif
