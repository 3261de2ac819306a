#include "diagnostics/simulate/scenario.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "abi/page.h"
#include "diagnostics/simulate/random.h"
#include "profile/file.h"
#include "weights/weights.h"

#define COST_ERROR 0.1F

#define AT(field) offsetof(sim_device_options, field)

/* clang-format off */
static const cli_flag flags[] = {
    {"--host-bandwidth", "GBPS", cli_store_float, AT(host_gb_per_s), 0.001, 1e6,
     "the CPU's KV read rate (the profile's)"},
    {"--weight-bandwidth", "GBPS", cli_store_float, AT(weight_gb_per_s), 0.001, 1e6,
     "in place of t4's or a10's weight read rate"},
    {"--kv-bandwidth", "GBPS", cli_store_float, AT(kv_gb_per_s), 0.001, 1e6,
     "in place of its KV read rate"},
    {"--bus-bandwidth", "GBPS", cli_store_float, AT(bus_gb_per_s), 0.001, 1e6,
     "in place of its bus rate"},
    {"--tflops", "N", cli_store_float, AT(tflops), 0.001, 1e6, "in place of its arithmetic rate"},
    {"--hand-off", "TIME", cli_store_seconds, AT(hand_off_s), 0, 0,
     "between device and CPU, such as 0.1ms (the profile's)"},
    {"--cost-error", "SHARE", cli_store_float, AT(cost_error), 0, 0.9,
     "how far true costs are from the scheduler's tables (0.1)"},
    {0},
};
/* clang-format on */

cli_flag_group sim_device_flags(sim_device_options *options)
{
    *options = (sim_device_options){.hand_off_s = -1, .cost_error = COST_ERROR};
    return (cli_flag_group){flags, options};
}

static bool replaces_device_rates(const sim_device_options *o)
{
    return o->weight_gb_per_s > 0 || o->kv_gb_per_s > 0 || o->bus_gb_per_s > 0 || o->tflops > 0;
}

bool sim_device_is_default(const sim_device_options *o)
{
    return !replaces_device_rates(o) && o->host_gb_per_s <= 0 && o->hand_off_s < 0 &&
           o->cost_error == COST_ERROR;
}

/* Assumed rates, not measurements. A GB/s is a byte a nanosecond. */
typedef struct reference {
    const char *name;
    double weight_gb_per_s, kv_gb_per_s, tflops, bus_gb_per_s, host_gb_per_s;
    uint64_t device_kv_tokens, host_kv_gib;
} reference;

static const reference references[] = {
    {"t4", 240, 200, 25, 12, 35, 3000, 160},
    {"a10", 480, 450, 60, 24, 60, 26400, 120},
};

#define LAYER_OVERHEAD_NS 30e3
#define HAND_OFF_NS 30e3

/* A profile file says nothing of memory. */
#define FILE_DEVICE_KV_TOKENS 16384U
#define FILE_HOST_KV_GIB 64U

bool sim_model_by_name(const char *name, sim_model *out)
{
    static const struct {
        const char *name;
        uint32_t ffn_width, kv_heads, vocab;
    } models[] = {{"llama-2-7b", 11008, 32, 32000}, {"llama-3.1-8b", 14336, 8, 128256}};
    for (size_t i = 0; i < TD_COUNT(models); i++) {
        if (strcasecmp(name, models[i].name) != 0)
            continue;
        *out = (sim_model){
            .spec = {.layer_count = 32, .width = 4096, .vocab = models[i].vocab},
            .layer_bytes_per_weight = 2,
            .head_bytes = 2.0 * 4096 * models[i].vocab,
        };
        for (uint32_t layer = 0; layer < out->spec.layer_count; layer++)
            out->spec.layers[layer] =
                (td_layer_spec){.attention.heads = {32, models[i].kv_heads, 128, TD_KV_F16},
                                .ffn.width = models[i].ffn_width};
        td_spec_group_layers(&out->spec);
        out->weight_bytes =
            2 * (32 * (double)td_layer_weights(&out->spec, 0).dense + out->head_bytes);
        return true;
    }
    return false;
}

tandem_status sim_model_of(const tandem_model *model, const char *quantize, sim_model *out,
                           tandem_error *err)
{
    const td_spec *spec = &model->network->spec;
    td_share all = td_share_all(spec);
    all.table = false; /* it stays on the host */
    TD_TRY(td_quantize_format(quantize, &all.quantize, err));
    td_share layers = all, head = {.head = true, .quantize = all.quantize};
    layers.embedding = layers.head = false;
    double weights = 0;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        td_weight_counts counts = td_layer_weights(spec, layer);
        weights +=
            (double)counts.dense + (double)counts.expert * spec->layers[layer].ffn.experts.count;
    }
    *out = (sim_model){*spec, (double)td_share_bytes(model->network, &all),
                       (double)td_share_bytes(model->network, &layers) / weights,
                       (double)td_share_bytes(model->network, &head)};
    return TANDEM_OK;
}

tandem_status sim_model_set_kv_type(sim_model *model, const char *name, tandem_error *err)
{
    bool is_q8 = name && strcasecmp(name, "q8_0") == 0;
    if (name && !is_q8 && strcasecmp(name, "f16") != 0)
        return td_fail(err, TANDEM_E_INVALID,
                       "the KV type \"%s\" is not available; use f16 or q8_0", name);
    td_spec_set_kv_type(&model->spec, is_q8 ? TD_KV_Q8_0 : TD_KV_F16);
    return TANDEM_OK;
}

double sim_token_bytes(const sim_model *model)
{
    const td_spec *spec = &model->spec;
    double bytes = 0;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        if (td_attends(&spec->layers[layer]))
            bytes += (double)td_page_bytes(spec->layers[layer].attention.heads);
    }
    return bytes / td_attention_count(spec) / TD_PAGE_TOKENS;
}

static td_curve line(double ns_per_unit)
{
    return (td_curve){1, {1}, {ns_per_unit}};
}

/* Reading and arithmetic overlap, but not perfectly. */
static double matrix_ns(const reference *r, double bytes, double macs)
{
    return cbrt(pow(bytes / r->weight_gb_per_s, 3) + pow(2 * macs / (r->tflops * 1e3), 3));
}

static double dense_ns(const sim_model *model, const reference *r, double rows)
{
    double ns = 0;
    for (uint32_t layer = 0; layer < model->spec.layer_count; layer++) {
        const td_experts *experts = &model->spec.layers[layer].ffn.experts;
        double unused = experts->count ? pow(1 - (double)experts->picks / experts->count, rows) : 1;
        td_weight_counts counts = td_layer_weights(&model->spec, layer);
        double read = (double)counts.dense + (double)counts.expert * experts->count * (1 - unused);
        ns += matrix_ns(r, read * model->layer_bytes_per_weight, rows * (double)counts.per_row);
    }
    double stages = td_attention_count(&model->spec);
    return ns / stages + LAYER_OVERHEAD_NS * (model->spec.layer_count / stages);
}

static double mean_query_floats(const td_spec *spec)
{
    double sum = 0;
    for (const td_layer_spec *layer = spec->layers; layer < spec->layers + spec->layer_count;
         layer++) {
        if (td_attends(layer))
            sum += layer->attention.heads.count * layer->attention.heads.dim;
    }
    return sum / td_attention_count(spec);
}

static td_costs reference_costs(const sim_model *model, const reference *r)
{
    static const double rows[TD_CURVE_POINTS] = {1,   2,   4,   8,   16,  24,   32,   48,
                                                 64,  80,  96,  112, 128, 160,  192,  224,
                                                 256, 320, 384, 512, 768, 1024, 2048, 4096};
    const td_spec *spec = &model->spec;
    double token_bytes = sim_token_bytes(model);
    double state_bytes =
        (double)td_layers_state_bytes(spec, 0, spec->layer_count) / td_attention_count(spec);
    td_costs costs = {
        .dense.count = TD_CURVE_POINTS,
        .head.count = TD_CURVE_POINTS,
        .qkv_share = td_first_stage_share(spec),
        .prefill = line(4 * mean_query_floats(spec) / (r->tflops * 1e3)),
        .device_attention.by_tokens = line(token_bytes / r->kv_gb_per_s),
        .device_attention.row_ns = 2 * state_bytes / r->kv_gb_per_s, /* read, and written */
        .bus_page_ns = td_mean_page_bytes(spec) / r->bus_gb_per_s,
        .hand_off_ns = HAND_OFF_NS,
    };
    for (size_t i = 0; i < TD_CURVE_POINTS; i++) {
        costs.dense.x[i] = costs.head.x[i] = rows[i];
        costs.dense.ns[i] = dense_ns(model, r, rows[i]);
        costs.head.ns[i] = matrix_ns(r, model->head_bytes, rows[i] * spec->width * spec->vocab);
    }
    return costs;
}

static void scale_curve(td_curve *curve, double factor)
{
    for (uint32_t i = 0; i < curve->count; i++)
        curve->ns[i] *= factor;
}

static td_costs mislead(td_costs costs, double error, uint64_t seed)
{
    double by[TD_COST_KINDS];
    uint64_t state = td_mix_u64(~seed);
    for (td_cost_kind kind = 0; kind < TD_COST_KINDS; kind++)
        by[kind] = 1 / (sim_uniform(&state) < 0.5 ? 1 - error : 1 + error);
    scale_curve(&costs.dense, by[TD_COST_DENSE]);
    scale_curve(&costs.head, by[TD_COST_DENSE]);
    scale_curve(&costs.prefill, by[TD_COST_PREFILL]);
    scale_curve(&costs.device_attention.by_tokens, by[TD_COST_ATTENTION]);
    scale_curve(&costs.host_attention.by_tokens, by[TD_COST_HOST]);
    costs.device_attention.row_ns *= by[TD_COST_ATTENTION];
    costs.host_attention.row_ns *= by[TD_COST_HOST];
    costs.bus_page_ns *= by[TD_COST_BUS];
    costs.host_page_ns *= by[TD_COST_BUS];
    costs.hand_off_ns *= by[TD_COST_HAND_OFF];
    return costs;
}

static double given_or(float given, double fallback)
{
    return given > 0 ? given : fallback;
}

static tandem_status read_file(const char *path, const sim_device_options *o, sim_scenario *out,
                               tandem_error *err)
{
    if (replaces_device_rates(o))
        return td_fail(err, TANDEM_E_INVALID,
                       "a profile file has the device's own rates; only t4 and a10 take others");
    td_profile profile;
    tandem_status status = td_profile_read(path, &profile, err);
    if (status)
        return td_context(err, status, "the profile is not t4 or a10, so it is read as a file");
    *out = (sim_scenario){.truth = profile.costs,
                          .device_kv_tokens = FILE_DEVICE_KV_TOKENS,
                          .host_kv_bytes = FILE_HOST_KV_GIB * TD_GIB};
    return TANDEM_OK;
}

tandem_status sim_scenario_create(const sim_model *model, const char *profile,
                                  const sim_device_options *o, uint64_t seed, sim_scenario *out,
                                  tandem_error *err)
{
    const reference *r = references;
    while (r < references + TD_COUNT(references) && strcasecmp(profile, r->name) != 0)
        r++;
    double host_gb_per_s = o->host_gb_per_s;
    if (r == references + TD_COUNT(references)) {
        TD_TRY(read_file(profile, o, out, err));
    } else {
        reference rates = {.weight_gb_per_s = given_or(o->weight_gb_per_s, r->weight_gb_per_s),
                           .kv_gb_per_s = given_or(o->kv_gb_per_s, r->kv_gb_per_s),
                           .tflops = given_or(o->tflops, r->tflops),
                           .bus_gb_per_s = given_or(o->bus_gb_per_s, r->bus_gb_per_s)};
        *out = (sim_scenario){.truth = reference_costs(model, &rates),
                              .device_kv_tokens = r->device_kv_tokens,
                              .host_kv_bytes = r->host_kv_gib * TD_GIB};
        host_gb_per_s = given_or(o->host_gb_per_s, r->host_gb_per_s);
    }
    if (host_gb_per_s > 0) {
        /* A copy reads its page and writes it. */
        out->truth.host_attention =
            (td_attention_cost){line(sim_token_bytes(model) / host_gb_per_s), 0};
        out->truth.host_page_ns = 2 * td_mean_page_bytes(&model->spec) / host_gb_per_s;
    }
    if (o->hand_off_s >= 0)
        out->truth.hand_off_ns = o->hand_off_s * 1e9;
    out->tables = mislead(out->truth, o->cost_error, seed);
    return TANDEM_OK;
}
