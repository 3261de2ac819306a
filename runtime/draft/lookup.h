/* Drafts from a request's own text: what followed its last tokens, where they stood before. */
#ifndef TD_DRAFT_LOOKUP_H
#define TD_DRAFT_LOOKUP_H

#include "draft/source.h"

td_draft_source td_lookup_source(void);

#endif
