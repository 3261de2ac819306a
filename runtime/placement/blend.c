#include "placement/blend.h"

/* The CPU's shares of the model, and the times that a step's rows go to it or come back. */
typedef struct cpu_part {
    double dense, experts, attention, head;
    double crossings;
} cpu_part;

static cpu_part cpu_part_of(const td_placement *placement)
{
    const td_model *model = placement->model;
    const td_share *share = &placement->shares[TD_CPU_SITE];
    cpu_part part = {.dense = (double)td_share_layers(share) / model->spec.layer_count,
                     .experts = (double)share->end_expert_layer / model->spec.layer_count,
                     .head = share->head};
    for (uint32_t i = 0; i < model->graph.segment_count; i++) {
        uint32_t site = td_site_of(placement, i);
        if (site == TD_CPU_SITE && model->graph.segments[i].kind == TD_SEGMENT_ATTENTION)
            part.attention += 1.0 / model->graph.attention_count;
        if (i > 0 && site != td_site_of(placement, i - 1))
            part.crossings++;
    }
    return part;
}

/* Of the weights that a row uses, the share outside the experts. */
static double dense_share(const td_spec *spec)
{
    double dense = 0, all = 0;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        dense += (double)td_layer_weights(spec, layer).dense;
        all += (double)td_layer_weights(spec, layer).per_row;
    }
    return dense / all;
}

/* A stage's time for the given shares of its weights. Those outside the experts are read once
 * however many rows there are, so what the curve has beyond that and their arithmetic is the
 * experts'. */
static double stage_ns(const td_curve *curve, double rows, double outside, double dense,
                       double experts)
{
    double all_ns = td_curve_at(curve, rows);
    if (outside >= 1 || curve->count == 0)
        return dense * all_ns;
    double row_ns = curve->ns[curve->count - 1] / curve->x[curve->count - 1];
    double dense_ns = TD_MIN(outside * TD_MAX(curve->ns[0], rows * row_ns), all_ns);
    return dense * dense_ns + experts * (all_ns - dense_ns);
}

static void mix(td_curve *gpu, const td_curve *cpu, double cpu_share)
{
    for (uint32_t i = 0; i < gpu->count; i++)
        gpu->ns[i] += cpu_share * (td_curve_at(cpu, gpu->x[i]) - gpu->ns[i]);
}

static td_offload offload_of(const td_placement *placement, const td_costs *gpu, cpu_part part)
{
    const td_model *model = placement->model;
    td_offload offload = {.shares_cpu = part.dense > 0 || part.experts > 0};
    if (!placement->shape.stream_rows)
        return offload;
    double pages = (double)td_streamed_bytes(placement) / td_mean_page_bytes(&model->spec);
    offload.stream_rows = placement->shape.stream_rows;
    offload.streams_when_cut = td_streams_weights(placement, offload.stream_rows, false);
    offload.dense = gpu->dense;
    offload.prefill = gpu->prefill;
    offload.layer_share = TD_MAX(part.dense, part.experts);
    offload.upload_ns = pages * gpu->bus_page_ns / model->graph.attention_count;
    return offload;
}

td_costs td_blend_costs(const td_placement *placement, const td_costs *cpu, const td_costs *gpu)
{
    const td_model *model = placement->model;
    cpu_part part = cpu_part_of(placement);
    double outside = dense_share(&model->spec);
    double crossings_ns = part.crossings * gpu->hand_off_ns / model->graph.attention_count;
    td_costs blend = *gpu;
    for (uint32_t i = 0; i < blend.dense.count; i++) {
        double rows = blend.dense.x[i];
        blend.dense.ns[i] = stage_ns(&cpu->dense, rows, outside, part.dense, part.experts) +
                            stage_ns(&gpu->dense, rows, outside, 1 - part.dense, 1 - part.experts) +
                            crossings_ns;
    }
    mix(&blend.head, &cpu->head, part.head);
    mix(&blend.prefill, &cpu->prefill, part.attention);
    mix(&blend.device_attention.by_tokens, &cpu->device_attention.by_tokens, part.attention);
    blend.device_attention.row_ns +=
        part.dense * (cpu->device_attention.row_ns - gpu->device_attention.row_ns);
    blend.offload = offload_of(placement, gpu, part);
    return blend;
}
