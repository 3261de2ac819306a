/* From a MODEL operand to a path on this machine. */
#ifndef TD_CLI_MODEL_H
#define TD_CLI_MODEL_H

#include "tandem/tandem.h"

/* The caller frees it. NULL after saying why. */
char *cli_model_path(const char *name);

/* NULL after saying why. */
tandem_model *cli_model_open(const char *name);

#endif
