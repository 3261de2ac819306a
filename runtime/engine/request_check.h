/* Whether a request's parameters are in range. */
#ifndef TD_ENGINE_REQUEST_CHECK_H
#define TD_ENGINE_REQUEST_CHECK_H

#include "engine/request.h"

tandem_status td_request_check(const td_request_home *home, const tandem_request_params *params,
                               tandem_error *err);

#endif
