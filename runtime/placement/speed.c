#include "placement/speed.h"

#include "layout/experts.h"

/* A layer's dense time is divided between its own site and its experts' by the weights that one row
 * reads on each. */
static double segment_ns(const td_spec *spec, const td_segment *segment, const td_costs *costs,
                         double rows, double context)
{
    td_weight_counts counts = td_layer_weights(spec, segment->layer);
    double own_share = (double)counts.dense / (double)counts.per_row;
    double layer_share = (double)td_attention_count(spec) / spec->layer_count; /* of a stage */
    uint32_t window = spec->layers[segment->layer].attention.window;
    double seen = window ? TD_MIN(context, window) : context;
    switch (segment->kind) {
    case TD_SEGMENT_ATTENTION:
        return rows > 1 ? td_curve_at(&costs->prefill, rows * seen)
                        : td_attention_ns(&costs->device_attention, 1, seen);
    case TD_SEGMENT_FFN: /* with the layer's QKV */
        return layer_share * own_share * td_curve_at(&costs->dense, rows);
    case TD_SEGMENT_EXPERTS:
        return layer_share * (1 - own_share) * td_curve_at(&costs->dense, rows);
    case TD_SEGMENT_HEAD:
        return td_curve_at(&costs->head, 1);
    default:
        return 0;
    }
}

/* Of the CPU's picks, the share that the GPU has cached while texts are short. Many rows pick every
 * expert, so recency gains them nothing. */
static double hit_share(const td_placement *placement, double rows)
{
    if (!td_uses_expert_cache(placement, (uint32_t)rows))
        return 0;
    td_loan loan = td_largest_loan(placement, NULL);
    double cached = td_cached_share(placement, &loan);
    return rows > 1 ? cached : td_expected_hits(cached);
}

/* A step whose `rows` each see `context` tokens on average. */
static double step_ns(const td_placement *placement, const td_costs *costs, double rows,
                      double context)
{
    const td_model *model = placement->model;
    double ns = 0, hits = hit_share(placement, rows);
    for (uint32_t i = 0, before = td_site_of(placement, 0); i < model->graph.segment_count; i++) {
        uint32_t site = td_site_of(placement, i);
        const td_segment *segment = &model->graph.segments[i];
        double own_ns = segment_ns(&model->spec, segment, &costs[site], rows, context);
        if (hits > 0 && site == TD_CPU_SITE && segment->kind == TD_SEGMENT_EXPERTS) {
            double gpu_ns = segment_ns(&model->spec, segment, &costs[TD_CACHE_SITE], rows, context);
            own_ns = TD_MAX((1 - hits) * own_ns, hits * gpu_ns);
        }
        ns += own_ns;
        if (site != before)
            ns += costs[before].hand_off_ns + costs[site].hand_off_ns;
        before = site;
    }
    return ns;
}

static double hybrid_bound(const td_placement *placement, const td_costs *costs)
{
    const td_exec_shape *shape = &placement->shape;
    if (!td_has_host_pool(shape))
        return 1;
    double tokens = (double)shape->pages[0][TD_TIER_DEVICE] * TD_PAGE_TOKENS;
    double rows = TD_MAX(tokens / (TD_TYPICAL_PROMPT + TD_TYPICAL_REPLY / 2.0), 1);
    double layer_ns =
        td_curve_at(&costs->dense, rows) + td_attention_ns(&costs->device_attention, rows, tokens);
    return 1 + layer_ns / td_attention_ns(&costs->host_attention, rows, tokens);
}

td_speed td_predict_speed(const td_placement *placement, const td_costs *costs)
{
    double rows = TD_MIN(placement->shape.max_rows, TD_TYPICAL_PROMPT);
    double prefill_ns = step_ns(placement, costs, rows, TD_TYPICAL_PROMPT / 2.0) / rows;
    double decode_ns = step_ns(placement, costs, 1, TD_TYPICAL_PROMPT + TD_TYPICAL_REPLY / 2.0);
    return (td_speed){
        .prefill_tokens_per_s = 1e9 / prefill_ns,
        .decode_tokens_per_s = 1e9 / decode_ns,
        .request_s = (TD_TYPICAL_PROMPT * prefill_ns + TD_TYPICAL_REPLY * decode_ns) / 1e9,
        .hybrid_bound = hybrid_bound(placement, &costs[td_main_site(placement)]),
    };
}
