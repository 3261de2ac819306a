/* From a MODEL operand to an open model. An hf: name is downloaded if need be. */
#ifndef TD_COMMON_MODEL_H
#define TD_COMMON_MODEL_H

#include "tandem/tandem.h"

/* NULL after saying why. */
tandem_model *cli_model_open(const char *name);

/* The same for tandem_model_open_text(), which spares downloading safetensors files. */
tandem_model *cli_model_open_text(const char *name);

/* For a command that loads no weights, and so downloads none. */
tandem_model *cli_model_open_headers(const char *name);

/* The OWNER/NAME in an operand that is no path here, but a model's name or address on the Hub with
 * no hf: before it. Else NULL. */
const char *cli_model_repository(const char *operand);

typedef struct cli_model_path {
    char text[4096];
} cli_model_path;

/* For a model that the library opens. An hf: name is downloaded, and *name then points to its path,
 * in `storage`. False after saying why. */
bool cli_model_fetch(const char **name, cli_model_path *storage);

#endif
