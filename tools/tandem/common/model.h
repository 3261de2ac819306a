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

#endif
