/* Drafts of the text that a request's grammar forces. */
#ifndef TD_ENGINE_FORCED_H
#define TD_ENGINE_FORCED_H

#include "draft/source.h"

/* For sequences whose `user` is NULL or a td_request. */
td_draft_source td_forced_source(void);

#endif
