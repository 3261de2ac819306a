#include "placement/speed.h"

/* Of the weights that one row reads in a layer. */
static double expert_share(const td_spec *spec, uint32_t layer)
{
    td_weight_counts counts = td_layer_weights(spec, layer);
    double experts = (double)counts.expert * spec->experts.picks;
    return experts / (experts + (double)counts.dense);
}

/* A step whose `rows` each see `context` tokens on average. */
static double step_ns(const td_placement *placement, const td_costs *costs, double rows,
                      double context)
{
    const td_spec *spec = &placement->model->spec;
    double ns = td_curve_at(&costs[td_site_of(placement, td_head_part(spec))].head, 1);
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        const td_costs *own = &costs[td_site_of(placement, td_part(layer, TD_PART_ATTEND))];
        const td_costs *experts = &costs[td_site_of(placement, td_part(layer, TD_PART_EXPERTS))];
        uint32_t window = spec->windows[spec->layers[layer].group];
        double seen = window ? TD_MIN(context, window) : context, share = expert_share(spec, layer);
        ns += (1 - share) * td_curve_at(&own->dense, rows) +
              share * td_curve_at(&experts->dense, rows);
        ns += rows > 1 ? td_curve_at(&own->prefill, rows * seen)
                       : td_attention_ns(&own->device_attention, 1, seen);
    }
    for (uint32_t part = 1; part <= td_head_part(spec); part++) {
        uint32_t from = td_site_of(placement, part - 1), to = td_site_of(placement, part);
        ns += from == to ? 0 : costs[from].hand_off_ns + costs[to].hand_off_ns;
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
