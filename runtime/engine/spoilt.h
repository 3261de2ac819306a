/* The error for logits that are not finite. */
#ifndef TD_ENGINE_SPOILT_H
#define TD_ENGINE_SPOILT_H

#include "base/error.h"
#include "model/spec.h"

/* `spec` is the one that runs, with its type of pages. NaN does not say where it began, so the
 * message has each cause that those pages allow. */
tandem_status td_fail_spoilt(const td_spec *spec, uint32_t position, tandem_error *err);

#endif
