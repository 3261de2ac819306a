/* A layer's time is that of whichever resource it needs for longest:
 *
 *   a chunk   max(the GPU's arithmetic, the weights' upload) + the CPU's arithmetic
 *             + max(attention to host pages, their upload)
 *   a token   weights read on the GPU + weights read on the CPU + max(attention on each)
 *
 * and rows that cross to the CPU and back add a round trip. */
#include "placement/estimate.h"

#include <math.h>

#include "layout/experts.h"

static const td_rates cpu = {.bytes = 50, .matrix_macs = 1e3, .attention_macs = 180};
static const td_rates small_card = {.bytes = 300, .matrix_macs = 15e3, .attention_macs = 15e3};
static const td_rates large_card = {.bytes = 800, .matrix_macs = 60e3, .attention_macs = 60e3};

/* Free on a large card. */
#define LARGE_CARD_BYTES (17 * TD_GIB)

#define BUS_BYTES_PER_NS 18.0
#define ROUND_TRIP_NS 100e3

/* Experts' tiles are part empty, so a GPU multiplies by them at this share of its rate. */
#define EXPERT_EFFICIENCY 0.5

void td_estimator_init(td_estimator *estimator, const td_placement *placement)
{
    const td_model *model = placement->model;
    const td_format *quantize = placement->shares[TD_CPU_SITE].quantize;
    bool is_large = placement->devices[TD_STREAM_SITE].free_bytes >= LARGE_CARD_BYTES;
    estimator->gpu = is_large ? large_card : small_card;
    estimator->spec = &model->spec;
    for (uint32_t layer = 0; layer < model->spec.layer_count; layer++) {
        td_share dense = {.first_layer = layer, .end_layer = layer + 1, .quantize = quantize};
        td_share experts = {
            .first_expert_layer = layer, .end_expert_layer = layer + 1, .quantize = quantize};
        estimator->counts[layer] = td_layer_weights(&model->spec, layer);
        estimator->dense_bytes[layer] = (double)td_share_bytes(model, &dense);
        estimator->expert_bytes[layer] = (double)td_share_bytes(model, &experts);
    }
    td_share head = {.head = true, .quantize = quantize};
    estimator->head_bytes = (double)td_share_bytes(model, &head);
}

/* Of `tokens` before a row, those that it sees in a layer. */
static double tokens_seen(const td_layer_spec *layer, double tokens)
{
    if (!td_attends(layer))
        return 0;
    return layer->attention.window ? TD_MIN(tokens, layer->attention.window) : tokens;
}

static double kv_bytes(const td_layer_spec *layer, double tokens)
{
    return tokens > 0 ? tokens * (double)td_page_bytes(layer->attention.heads) / TD_PAGE_TOKENS : 0;
}

static double attention_ns(td_rates on, const td_layer_spec *layer, double rows, double tokens)
{
    td_heads heads = layer->attention.heads;
    return TD_MAX(kv_bytes(layer, tokens) / on.bytes,
                  rows * tokens * 2 * heads.count * heads.dim / on.attention_macs);
}

static double matrices_ns(td_rates on, double bytes, double macs)
{
    return TD_MAX(bytes / on.bytes, macs / on.matrix_macs);
}

/* One layer, for a chunk in the middle of the text. */
static double chunk_ns(const td_estimator *estimator, const td_placement *placement, td_text text,
                       uint32_t rows, uint32_t index)
{
    const td_layer_spec *layer = &estimator->spec->layers[index];
    const td_share *on_cpu = &placement->shares[TD_CPU_SITE];
    td_rates gpu = estimator->gpu;
    td_weight_counts counts = estimator->counts[index];
    double dense_bytes = estimator->dense_bytes[index], experts = estimator->expert_bytes[index];
    double dense_macs = (double)(rows * counts.dense);
    double expert_macs = (double)(rows * (counts.per_row - counts.dense));
    double seen = tokens_seen(layer, text.tokens / 2.0);

    /* Only the chunks past the device pool's size have host pages, and ever more of them. */
    double at_last = TD_MAX(tokens_seen(layer, text.tokens) - text.device_tokens, 0);
    double on_host = TD_MIN(at_last * at_last / (2.0 * text.tokens), seen);

    bool streams = td_streams_weights(placement, rows, true);
    if (!streams && index < on_cpu->end_layer)
        return matrices_ns(cpu, dense_bytes + experts, dense_macs + expert_macs) +
               attention_ns(cpu, layer, rows, seen);
    double gpu_ns = matrices_ns(gpu, dense_bytes, dense_macs), cpu_ns = 0, uploaded = 0;
    gpu_ns += attention_ns(gpu, layer, rows, seen - on_host);
    if (!streams && index < on_cpu->end_expert_layer)
        cpu_ns = matrices_ns(cpu, experts, expert_macs);
    else
        gpu_ns += matrices_ns(gpu, experts, expert_macs / EXPERT_EFFICIENCY);
    if (streams && index < on_cpu->end_expert_layer)
        uploaded += experts;
    if (index < on_cpu->end_layer)
        uploaded += dense_bytes + kv_bytes(layer, seen - on_host);
    return TD_MAX(gpu_ns, uploaded / BUS_BYTES_PER_NS) + cpu_ns +
           TD_MAX(attention_ns(gpu, layer, rows, on_host),
                  kv_bytes(layer, on_host) / BUS_BYTES_PER_NS);
}

double td_estimate_prefill_ns(const td_estimator *estimator, const td_placement *placement,
                              td_text text)
{
    uint32_t chunks = TD_DIV_UP(text.tokens, TD_MIN(placement->shape.max_rows, text.device_tokens));
    double ns = 0;
    for (uint32_t layer = 0; layer < estimator->spec->layer_count; layer++)
        ns += chunk_ns(estimator, placement, text, text.tokens / chunks, layer);
    return chunks * ns;
}

/* Of a token's picks among the CPU's experts, the share that the GPU has cached. */
static double hit_share(const td_estimator *estimator, const td_placement *placement, td_text text)
{
    const td_share *on_cpu = &placement->shares[TD_CPU_SITE];
    double bytes = 0;
    for (uint32_t layer = 0; layer < on_cpu->end_expert_layer; layer++)
        bytes += estimator->expert_bytes[layer];
    if (bytes <= 0 || !placement->shape.cache_rows)
        return 0;
    return td_expected_hits(TD_MIN(text.cache_bytes / bytes, 1));
}

double td_estimate_decode_ns(const td_estimator *estimator, const td_placement *placement,
                             td_text text)
{
    const td_share *on_cpu = &placement->shares[TD_CPU_SITE];
    td_rates gpu = estimator->gpu;
    double hits = hit_share(estimator, placement, text);
    double ns = estimator->head_bytes / (on_cpu->head ? cpu.bytes : gpu.bytes);
    if (on_cpu->embedding)
        ns += ROUND_TRIP_NS;
    for (uint32_t index = 0; index < estimator->spec->layer_count; index++) {
        const td_layer_spec *layer = &estimator->spec->layers[index];
        td_experts experts = layer->ffn.experts;
        double picked = estimator->expert_bytes[index] * experts.picks / TD_MAX(experts.count, 1);
        double seen = tokens_seen(layer, text.tokens), on_device = TD_MIN(seen, text.device_tokens);
        if (index < on_cpu->end_layer) {
            ns += (estimator->dense_bytes[index] + picked) / cpu.bytes;
            ns += attention_ns(cpu, layer, 1, seen);
            continue;
        }
        ns += estimator->dense_bytes[index] / gpu.bytes;
        if (experts.count && index < on_cpu->end_expert_layer)
            ns += ROUND_TRIP_NS + picked * TD_MAX(hits / gpu.bytes, (1 - hits) / cpu.bytes);
        else
            ns += picked / gpu.bytes;
        double host_ns = attention_ns(cpu, layer, 1, seen - on_device);
        ns += TD_MAX(attention_ns(gpu, layer, 1, on_device),
                     host_ns > 0 ? ROUND_TRIP_NS + host_ns : 0);
    }
    return ns;
}

uint32_t td_estimate_stream_rows(const td_placement *placement)
{
    td_share share = td_streamed_share(placement);
    uint64_t row_macs = 0;
    for (uint32_t layer = 0; layer < share.end_expert_layer; layer++) {
        td_weight_counts counts = td_layer_weights(&placement->model->spec, layer);
        row_macs += layer < share.end_layer ? counts.per_row : counts.per_row - counts.dense;
    }
    if (row_macs == 0)
        return 0;
    double upload_ns = (double)td_streamed_bytes(placement) / BUS_BYTES_PER_NS;
    return (uint32_t)ceil(upload_ns / ((double)row_macs / cpu.matrix_macs));
}
