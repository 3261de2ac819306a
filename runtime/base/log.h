/* Notes and warnings for the caller of tandem_engine_create(), which alone may see them. */
#ifndef TD_BASE_LOG_H
#define TD_BASE_LOG_H

#include "base/error.h"
#include "tandem/engine.h"

/* One line, to params->log if there is one. */
TD_PRINTF(3)
void td_log(const tandem_engine_params *params, tandem_log_level level, const char *format, ...);

#endif
