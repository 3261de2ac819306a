#include "diagnostics/simulate/drafter.h"

#include "diagnostics/simulate/random.h"

/* As a model of 0.5 billion weights has. */
#define LAYERS 24
#define WEIGHTS 0.5e9

/* One token for each of so many requests, which the host waits for. */
static double round_ns(const sim_truth *truth, uint32_t requests)
{
    const sim_processor *gpu = &truth->processors[SIM_GPU_SITE];
    double weights_ns =
        TD_MAX(SIM_DRAFTER_BYTES / gpu->weight_bytes, 2 * WEIGHTS * requests / gpu->matrix_flops);
    return weights_ns + LAYERS * gpu->layer_ns + SIM_SUBMISSION_NS +
           2 * truth->scenario->card.hand_off_ns;
}

static tandem_status draft(void *self, const td_plan *step, tandem_error *err)
{
    (void)err;
    sim_timed *timed = self;
    for (uint32_t round = 0; round < step->drafts.rounds; round++) {
        uint32_t requests = 0;
        for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
            if (e->draft_count > round)
                requests++;
        }
        timed->now_ns += (uint64_t)round_ns(&timed->truth, requests);
    }
    return TANDEM_OK;
}

/* The first guess at its cost goes by the bytes of weights, as the engine's does. */
void sim_drafter_attach(sim_drafter *drafter, td_order *order)
{
    double model_bytes = drafter->timed->truth.scenario->sizes.weight_bytes;
    td_order_set_drafter(order, draft, drafter->timed, SIM_DRAFTER_BYTES / model_bytes);
}

uint32_t sim_drafter_accepted(sim_drafter *drafter, const td_entry *entry, uint32_t most)
{
    uint32_t accepted = 0;
    while (accepted < TD_MIN(entry->draft_count, most) &&
           sim_uniform(&drafter->random) < drafter->acceptance)
        accepted++;
    return accepted;
}
