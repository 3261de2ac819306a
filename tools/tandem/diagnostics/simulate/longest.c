#include "diagnostics/simulate/longest.h"

#include <stdlib.h>

#include "common/cli.h"
#include "diagnostics/simulate/replay.h"
#include "engine/runner.h"

#define REPLY_TOKENS 200U

tandem_status sim_longest_request(const td_setup *setup, const sim_scenario *scenario,
                                  const td_placement *placement, sim_longest *out,
                                  tandem_error *err)
{
    *out = (sim_longest){.prompt = TD_SUB_OR_ZERO(placement->shape.context, REPLY_TOKENS)};
    if (out->prompt == 0)
        return TANDEM_OK;
    sim_workload workload = {&(sim_request){.prompt = out->prompt, .output = REPLY_TOKENS}, 1};
    sim_replay *r = cli_calloc(1, sizeof(*r));
    r->workload = &workload;
    r->context = placement->shape.context;
    if (!td_sched_init_for(&r->sched, setup, placement))
        cli_out_of_memory();
    tandem_status status = sim_timed_init(&r->timed, 0, NULL, err);
    sim_truth_init(&r->timed.truth, scenario, placement);
    if (!status)
        status = sim_replay_run(r, err);
    if (!status) {
        out->first_token_s = r->stats.first_token_ms.max / 1000;
        double decode_s = REPLY_TOKENS / r->stats.tokens_per_s - out->first_token_s;
        out->decode_tokens_per_s = (REPLY_TOKENS - 1) / decode_s;
    }
    td_sched_destroy(&r->sched);
    free(r);
    return status;
}
