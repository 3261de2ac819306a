#include "diagnostics/simulate/truth.h"

#include <math.h>

#include "abi/dispatch.h"

static void divide(const td_placement *placement, sim_stage *stage)
{
    const td_model *model = placement->model;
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

void sim_truth_init(sim_truth *truth, const sim_scenario *scenario, const td_placement *placement)
{
    *truth = (sim_truth){
        .scenario = scenario,
        .placement = placement,
        .processors = {[TD_CPU_SITE] = sim_cpu_of(scenario->card.host_gb_per_s),
                       [SIM_GPU_SITE] = sim_gpu_of(&scenario->card)},
        .head_site = td_site_of(placement, td_head_segment(&placement->model->graph)),
    };
    td_placement streaming = td_while_streaming(placement);
    divide(placement, truth->stages);
    divide(&streaming, truth->streaming);
    if (td_cached_layers(placement)) {
        truth->expert_bytes = (double)td_cached_layers_bytes(placement);
        truth->loan = td_largest_loan(placement, NULL);
    }
}

/* It starts empty, and again whenever its memory changes. One thread fills it. */
void sim_renew_cache(sim_truth *truth, const td_kv *kv, double used_ns)
{
    const sim_card *card = &truth->scenario->card;
    if (truth->expert_bytes <= 0)
        return;
    truth->cached_bytes += used_ns * TD_MIN(sim_staged_rate(card), sim_thread_copy_rate(card));
    if (td_loan_renew(&truth->loan, truth->placement, kv))
        truth->cached_bytes = 0;
    truth->cached_bytes =
        TD_MIN(truth->cached_bytes, (double)td_cache_bytes(truth->placement, &truth->loan));
    truth->hits = pow(truth->cached_bytes / truth->expert_bytes, truth->scenario->hit_power);
}

static double crossing_ns(const sim_scenario *s, uint32_t rows)
{
    double bytes = (double)rows * s->sizes.model->spec.width * sizeof(float);
    return s->card.hand_off_ns + SIM_SUBMISSION_NS + bytes / s->card.bus_gb_per_s;
}

/* A GPU multiplies a few rows as vectors, and more than that in whole tiles. */
static double part_ns(const sim_truth *truth, uint32_t site, const sim_part *part, uint32_t rows)
{
    bool is_tiled = site == SIM_GPU_SITE && rows > TD_GPU_MAX_INPUTS;
    uint32_t tiled_rows = is_tiled ? TD_ROUND_UP(rows, TD_GEMM_MAX_INPUTS) : rows;
    return sim_part_ns(&truth->scenario->sizes, &truth->processors[site], part, rows, tiled_rows);
}

/* Many rows use so many experts that the cache can hold only a part of those. */
double sim_hit_share(const sim_truth *truth, uint32_t rows)
{
    double used = sim_used_experts(&truth->scenario->sizes, rows);
    return TD_MIN(truth->hits, truth->cached_bytes / truth->expert_bytes / used);
}

/* The GPU computes the hits while the CPU computes the misses. */
static void share_experts(const sim_truth *truth, const sim_part *experts, uint32_t rows,
                          sim_time *time)
{
    double hits = sim_hit_share(truth, rows);
    time->ns[TD_CPU_SITE] *= 1 - hits;
    time->ns[SIM_GPU_SITE] +=
        TD_MAX(hits * part_ns(truth, SIM_GPU_SITE, experts, rows) - time->ns[TD_CPU_SITE], 0);
}

static const sim_stage *stage_for(const sim_truth *truth, uint32_t stage, const sim_rows *rows)
{
    return rows->streams_weights ? &truth->streaming[stage] : &truth->stages[stage];
}

sim_time sim_stage_time(const sim_truth *truth, uint32_t index, const sim_rows *rows)
{
    const sim_scenario *s = truth->scenario;
    const sim_stage *stage = stage_for(truth, index, rows);
    uint32_t count = rows->work.rows;
    sim_time time = {{0}};
    if (count == 0)
        return time;
    if (!s->card.name) { /* a measured curve is all that is known */
        const td_costs *costs = &s->costs[SIM_GPU_SITE];
        time.ns[SIM_GPU_SITE] = td_curve_at(&costs->dense, count) *
                                td_stage_share(costs, index, s->sizes.model->graph.attention_count);
        return time;
    }
    for (uint32_t site = 0; site < SIM_SITES; site++)
        time.ns[site] =
            part_ns(truth, site, &stage->parts[site], count) +
            rows->requests * sim_states_ns(&truth->processors[site], &stage->parts[site]);
    if (!rows->streams_weights && td_uses_expert_cache(truth->placement, count))
        share_experts(truth, &stage->parts[TD_CPU_SITE], count, &time);
    time.ns[SIM_GPU_SITE] += stage->crossings * crossing_ns(s, count);
    return time;
}

/* One ring is filled while the GPU attends to the other, so it waits for the first, and for
 * whatever the rest take longer than their arithmetic. */
static double ring_wait_ns(const sim_truth *truth, const td_work *work)
{
    const sim_scenario *s = truth->scenario;
    const td_costs *costs = &s->costs[SIM_GPU_SITE];
    if (work->streamed_pages <= 0)
        return 0;
    double page_ns = TD_MAX(costs->bus_page_ns, costs->host_page_ns);
    if (s->card.name)
        page_ns =
            TD_MAX(page_ns, s->sizes.token_bytes * TD_PAGE_TOKENS / sim_staged_rate(&s->card));
    double first = TD_MIN(work->streamed_pages, truth->placement->shape.ring_pages);
    double rest = work->streamed_pages - first;
    double pairs =
        TD_MIN(rest * TD_PAGE_TOKENS * work->rows, work->attention[TD_TIER_DEVICE].pairs);
    return first * (costs->bus_page_ns + costs->host_page_ns) +
           TD_MAX(rest * page_ns - td_curve_at(&costs->prefill, pairs), 0) +
           work->streamed_pages / first * SIM_SUBMISSION_NS;
}

sim_time sim_attention_time(const sim_truth *truth, uint32_t layer, const sim_rows *rows)
{
    const sim_scenario *s = truth->scenario;
    uint32_t site = stage_for(truth, layer, rows)->attention_site;
    const td_costs *c = &s->costs[site];
    const td_load *load = &rows->work.attention[TD_TIER_DEVICE];
    double decodes = s->card.name ? 0 : load->rows; /* a card's stages have had their states */
    sim_time time = {{0}};
    time.ns[site] = td_attention_ns(&c->device_attention, decodes, load->tokens) +
                    td_curve_at(&c->prefill, load->pairs) + ring_wait_ns(truth, &rows->work);
    return time;
}

sim_time sim_head_time(const sim_truth *truth, uint32_t outputs)
{
    sim_time time = {{0}};
    uint32_t site = truth->head_site;
    time.ns[site] = td_curve_at(&truth->scenario->costs[site].head, outputs);
    return time;
}

/* A whole layer of the CPU's brings the states and the device pool's pages that the rows use. */
static double upload_bytes(const sim_truth *truth, uint32_t index, const sim_rows *rows)
{
    const sim_sizes *sizes = &truth->scenario->sizes;
    const sim_stage *stage = &truth->stages[index];
    const sim_part *part = &stage->parts[TD_CPU_SITE];
    double bytes =
        sim_part_bytes(sizes, part) + 2.0 * rows->requests * part->state_floats * sizeof(float);
    if (index == sizes->model->graph.attention_count || stage->attention_site != TD_CPU_SITE)
        return bytes;
    const td_work *work = &rows->work;
    const td_load *load = &work->attention[TD_TIER_DEVICE];
    double depth = load->pairs / TD_MAX(work->rows - load->rows, 1);
    double tokens = load->tokens + TD_MAX(depth - work->streamed_pages * TD_PAGE_TOKENS, 0);
    return bytes + (tokens + work->rows) * sizes->token_bytes;
}

/* Each layer's weights come during the layer before, and a stage may have several layers. */
double sim_upload_wait_ns(const sim_truth *truth, uint32_t stage, const sim_rows *rows,
                          double before_ns, double own_ns)
{
    if (!rows->streams_weights)
        return 0;
    double upload_ns = upload_bytes(truth, stage, rows) / sim_staged_rate(&truth->scenario->card);
    double layers = TD_MAX(truth->streaming[stage].parts[SIM_GPU_SITE].layers, 1);
    return TD_MAX(upload_ns - (before_ns + (layers - 1) * own_ns) / layers, 0);
}

/* A page that streams is read, written to staging, and read again by the bus. */
double sim_host_memory_ns(const sim_truth *truth, double tokens, double streamed_pages)
{
    const sim_scenario *s = truth->scenario;
    double bytes = (tokens + 3 * streamed_pages * TD_PAGE_TOKENS) * s->sizes.token_bytes;
    return s->card.name ? bytes / sim_dram_rate(s->card.host_gb_per_s) : 0;
}

double sim_host_attention_ns(const sim_truth *truth, double rows, double tokens, double reread)
{
    const sim_scenario *s = truth->scenario;
    double ns = td_attention_ns(&s->costs[SIM_GPU_SITE].host_attention, rows, tokens);
    if (reread <= 0)
        return ns;
    double flops = (tokens + reread) * s->sizes.pair_flops;
    return TD_MAX(ns, flops / truth->processors[TD_CPU_SITE].attention_flops);
}
