/* Telling an engine's caller where the model went, and what may surprise them. */
#ifndef TD_ENGINE_REPORT_H
#define TD_ENGINE_REPORT_H

#include "engine/setup.h"

/* Such as "the embedding, layers 0-3, the experts of layers 4-9". */
typedef struct td_share_text {
    char text[160];
} td_share_text;

td_share_text td_share_describe(const td_spec *spec, const td_share *share);

/* The sites that run segments, the CPU last, such as "cuda:0,cpu". */
typedef struct td_ids_text {
    char text[TD_MAX_SITES * sizeof(td_device_id)];
} td_ids_text;

td_ids_text td_placement_ids(const td_placement *placement);

/* Such as "the MTP head, on cuda:0". */
td_share_text td_drafter_describe(const td_placement *drafter);

/* The tokens that a tier holds in the layers that have the most. */
uint32_t td_pool_tokens(const td_placement *placement, td_tier tier);

void td_report_warnings(const td_setup *setup, const td_fit *fit);

/* A note for each site, then the warnings. */
void td_report_fit(const td_setup *setup, const td_fit *fit, const td_exec_memory *memory);

#endif
