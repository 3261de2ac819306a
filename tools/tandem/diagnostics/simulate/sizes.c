#include "diagnostics/simulate/sizes.h"

#include <math.h>
#include <strings.h>

#include "abi/page.h"
#include "common/cli.h"
#include "weights/weights.h"

#define F16_BYTES 2

/* For each float of a state, a row decays it, recalls from it, updates it and reads it. */
#define STATE_FLOPS 7

td_model *sim_model_by_name(const char *name)
{
    static const struct {
        const char *name;
        uint32_t ffn_width, kv_heads, vocab;
    } models[] = {{"llama-2-7b", 11008, 32, 32000}, {"llama-3.1-8b", 14336, 8, 128256}};
    for (size_t i = 0; i < TD_COUNT(models); i++) {
        if (strcasecmp(name, models[i].name) != 0)
            continue;
        td_model *model = cli_calloc(1, sizeof(*model));
        model->spec = (td_spec){.layer_count = 32, .width = 4096, .vocab = models[i].vocab};
        for (uint32_t layer = 0; layer < model->spec.layer_count; layer++)
            model->spec.layers[layer] =
                (td_layer_spec){.attention.heads = {32, models[i].kv_heads, 128, TD_KV_F16},
                                .ffn.width = models[i].ffn_width};
        td_model_derive(model);
        return model;
    }
    return NULL;
}

void sim_part_add(sim_part *part, const td_spec *spec, const td_segment *segment)
{
    td_weight_counts counts = td_layer_weights(spec, segment->layer);
    if (segment->kind == TD_SEGMENT_QKV || segment->kind == TD_SEGMENT_RECURRENT) {
        part->dense_weights += (double)counts.qkv;
        part->state_floats += td_state_floats(spec, segment->layer);
        part->layers++;
    } else if (segment->kind == TD_SEGMENT_FFN) {
        part->dense_weights += (double)(counts.dense - counts.qkv);
    } else if (segment->kind == TD_SEGMENT_EXPERTS) {
        part->expert_weights +=
            (double)counts.expert * spec->layers[segment->layer].ffn.experts.count;
    }
}

static sim_part all_layers(const td_model *model)
{
    sim_part all = {0};
    for (uint32_t i = 0; i < model->graph.segment_count; i++)
        sim_part_add(&all, &model->spec, &model->graph.segments[i]);
    return all;
}

static void weigh_sources(sim_sizes *sizes, const td_format *quantize)
{
    const td_model *model = sizes->model;
    sim_part layers = all_layers(model);
    td_share all = td_share_all(&model->spec);
    all.table = false; /* it stays on the host */
    all.quantize = quantize;
    td_share head = {.head = true, .quantize = quantize};
    td_share dense = {.end_layer = all.end_layer, .quantize = quantize};
    td_share experts = {.end_expert_layer = all.end_layer, .quantize = quantize};
    sizes->weight_bytes = (double)td_share_bytes(model, &all);
    sizes->head_bytes = (double)td_share_bytes(model, &head);
    sizes->bytes_per_dense_weight = (double)td_share_bytes(model, &dense) / layers.dense_weights;
    sizes->bytes_per_expert_weight =
        (double)td_share_bytes(model, &experts) / TD_MAX(layers.expert_weights, 1);
}

sim_sizes sim_sizes_of(const td_model *model, const td_format *quantize)
{
    const td_spec *spec = &model->spec;
    sim_sizes sizes = {.model = model, .experts = td_spec_experts(spec)};
    double attending = td_attention_count(spec);
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        td_heads heads = spec->layers[layer].attention.heads;
        if (!td_attends(&spec->layers[layer]))
            continue;
        sizes.token_bytes += (double)td_page_bytes(heads) / TD_PAGE_TOKENS / attending;
        sizes.pair_flops += 4.0 * heads.count * heads.dim / attending;
    }
    if (model->source_count > 0) {
        weigh_sources(&sizes, quantize);
    } else {
        sizes.bytes_per_dense_weight = F16_BYTES;
        sizes.head_bytes = (double)F16_BYTES * spec->width * spec->vocab;
        sizes.weight_bytes = F16_BYTES * all_layers(model).dense_weights + 2 * sizes.head_bytes;
    }
    return sizes;
}

double sim_part_bytes(const sim_sizes *sizes, const sim_part *part)
{
    return part->dense_weights * sizes->bytes_per_dense_weight +
           part->expert_weights * sizes->bytes_per_expert_weight;
}

/* Reading and arithmetic overlap, but not perfectly. */
static double overlapped_ns(double read_ns, double arithmetic_ns)
{
    return cbrt(read_ns * read_ns * read_ns + arithmetic_ns * arithmetic_ns * arithmetic_ns);
}

double sim_used_experts(const sim_sizes *sizes, double rows)
{
    return 1 - pow(1 - (double)sizes->experts.picks / sizes->experts.count, rows);
}

double sim_part_ns(const sim_sizes *sizes, const sim_processor *on, const sim_part *part,
                   double rows, double tiled_rows)
{
    double ns =
        part->layers * on->layer_ns + rows * part->state_floats * STATE_FLOPS / on->recurrent_flops;
    if (part->dense_weights > 0)
        ns += part->dense_weights * overlapped_ns(sizes->bytes_per_dense_weight / on->weight_bytes,
                                                  2 * tiled_rows / on->matrix_flops);
    if (part->expert_weights > 0) {
        double picked = (double)sizes->experts.picks / sizes->experts.count;
        double used = sim_used_experts(sizes, rows);
        ns += part->expert_weights *
              overlapped_ns(used * sizes->bytes_per_expert_weight / on->weight_bytes,
                            2 * rows * picked / on->expert_flops);
    }
    return ns;
}

double sim_states_ns(const sim_processor *on, const sim_part *part)
{
    return 2 * part->state_floats * sizeof(float) / on->kv_bytes;
}

static td_curve line(double ns_per_unit)
{
    return (td_curve){1, {1}, {ns_per_unit}};
}

static td_curve decode_attention(const sim_sizes *sizes, const sim_processor *on)
{
    return line(TD_MAX(sizes->token_bytes / on->kv_bytes, sizes->pair_flops / on->attention_flops));
}

void sim_set_host_costs(td_costs *costs, const sim_sizes *sizes, double host_gb_per_s)
{
    sim_processor cpu = sim_cpu_of(host_gb_per_s);
    costs->host_attention = (td_attention_cost){decode_attention(sizes, &cpu), 0};

    /* A copy reads its page and writes it. */
    costs->host_page_ns = 2 * td_mean_page_bytes(&sizes->model->spec) / host_gb_per_s;
}

td_costs sim_costs_of(const sim_sizes *sizes, const sim_processor *on, const sim_card *card)
{
    static const double rows[TD_CURVE_POINTS] = {1,   2,   4,   8,   16,  24,   32,   48,
                                                 64,  80,  96,  112, 128, 160,  192,  224,
                                                 256, 320, 384, 512, 768, 1024, 2048, 4096};
    const td_spec *spec = &sizes->model->spec;
    sim_part layers = all_layers(sizes->model);
    double stages = td_attention_count(spec), head_weights = (double)spec->width * spec->vocab;
    td_costs costs = {
        .dense.count = TD_CURVE_POINTS,
        .head.count = TD_CURVE_POINTS,
        .qkv_share = td_first_stage_share(spec),
        .prefill = line(sizes->pair_flops / on->attention_flops),
        .device_attention = {decode_attention(sizes, on), sim_states_ns(on, &layers) / stages},
        .bus_page_ns = td_mean_page_bytes(spec) / card->bus_gb_per_s,
        .hand_off_ns = card->hand_off_ns,
        .launch_ns = 2 * SIM_SUBMISSION_NS, /* a stage, and its attention */
    };
    for (size_t i = 0; i < TD_CURVE_POINTS; i++) {
        costs.dense.x[i] = costs.head.x[i] = rows[i];
        costs.dense.ns[i] = sim_part_ns(sizes, on, &layers, rows[i], rows[i]) / stages;
        costs.head.ns[i] = overlapped_ns(sizes->head_bytes / on->weight_bytes,
                                         2 * rows[i] * head_weights / on->matrix_flops);
    }
    sim_set_host_costs(&costs, sizes, card->host_gb_per_s);
    return costs;
}
