#include "diagnostics/simulate/truth.h"

#include "abi/dispatch.h"

void sim_truth_init(sim_truth *truth, const sim_scenario *scenario, const td_placement *placement)
{
    const td_model *model = placement->model;
    *truth = (sim_truth){
        .scenario = scenario,
        .processors = {[TD_CPU_SITE] = sim_cpu_of(scenario->card.host_gb_per_s),
                       [SIM_GPU_SITE] = sim_gpu_of(&scenario->card)},
        .head_site = td_site_of(placement, td_head_segment(&model->graph)),
    };
    sim_stage *stage = truth->stages;
    for (uint32_t i = 0; i < model->graph.segment_count; i++) {
        const td_segment *segment = &model->graph.segments[i];
        uint32_t site = td_site_of(placement, i);
        if (i > 0 && site != td_site_of(placement, i - 1))
            stage->crossings++;
        sim_part_add(&stage->parts[site], &model->spec, segment);
        if (segment->kind == TD_SEGMENT_ATTENTION) {
            stage->attention_site = site;
            stage++;
        }
    }
}

static double crossing_ns(const sim_scenario *s, uint32_t rows)
{
    double bytes = (double)rows * s->sizes.model->spec.width * sizeof(float);
    return s->card.hand_off_ns + SIM_SUBMISSION_NS + bytes / s->card.bus_gb_per_s;
}

void sim_add_stage(const sim_truth *truth, uint32_t stage, uint32_t rows, uint32_t requests,
                   sim_time *time)
{
    const sim_scenario *s = truth->scenario;
    if (rows == 0)
        return;
    if (!s->card.name) { /* a measured curve is all that is known */
        const td_costs *costs = &s->costs[SIM_GPU_SITE];
        time->ns[SIM_GPU_SITE] +=
            td_curve_at(&costs->dense, rows) *
            td_stage_share(costs, stage, s->sizes.model->graph.attention_count);
        return;
    }
    for (uint32_t site = 0; site < SIM_SITES; site++) {
        const sim_part *part = &truth->stages[stage].parts[site];
        const sim_processor *on = &truth->processors[site];

        /* A GPU multiplies a few rows as vectors, and more than that in whole tiles. */
        bool is_tiled = site == SIM_GPU_SITE && rows > TD_GPU_MAX_INPUTS;
        uint32_t tiled_rows = is_tiled ? TD_ROUND_UP(rows, TD_GEMM_MAX_INPUTS) : rows;
        time->ns[site] +=
            sim_part_ns(&s->sizes, on, part, rows, tiled_rows) + requests * sim_states_ns(on, part);
    }
    time->ns[SIM_GPU_SITE] += truth->stages[stage].crossings * crossing_ns(s, rows);
}

void sim_add_attention(const sim_truth *truth, uint32_t layer, const td_work *work, sim_time *time)
{
    const sim_scenario *s = truth->scenario;
    uint32_t site = truth->stages[layer].attention_site;
    const td_costs *c = &s->costs[site];
    const td_load *load = &work->attention[TD_TIER_DEVICE];
    double rows = s->card.name ? 0 : load->rows; /* a card's stages have had their states */
    time->ns[site] += td_attention_ns(&c->device_attention, rows, load->tokens) +
                      td_curve_at(&c->prefill, load->pairs) +
                      work->streamed_pages * (c->bus_page_ns + c->host_page_ns);
}

void sim_add_head(const sim_truth *truth, uint32_t outputs, sim_time *time)
{
    uint32_t site = truth->head_site;
    time->ns[site] += td_curve_at(&truth->scenario->costs[site].head, outputs);
}
