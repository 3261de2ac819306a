/* From the fit that keeps the most weights on the GPUs to the fastest one. Three things can be
 * worth the memory that they take from weights:
 *
 *   slots    for streaming the CPU's weights, so that the GPU computes all of a long prompt
 *   rows     since whatever streams, weights or host pages, crosses the bus once for each chunk
 *   KV       in place of experts: a token reads all of its text's KV, but few experts. While texts
 *            are short, the pool lends that memory to the expert cache
 *
 * Each combination that fits is given an estimate (estimate.h), and the least wins. */
#include <math.h>

#include "placement/estimate.h"
#include "placement/fitter.h"

#define MOST_ROWS 2048U

/* Of two fits, the one that is tried later must be this much faster. It takes more from weights. */
#define LEAST_GAIN 1.01

/* The texts that count when the user names no context: an agent's conversation as it grows. */
static const uint32_t usual_texts[] = {131072, 65536, 32768};

typedef struct tuner {
    td_fitter *fitter;
    td_estimator estimator;
    uint64_t host_end;   /* the most that the host's use may grow to */
    uint32_t cpu_layers; /* of the fullest fit */
    td_attempt best;
    double best_ns;
} tuner;

/* What a text takes in the GPUs' pools. */
static double text_bytes(const td_fitter *f, uint32_t tokens)
{
    const td_spec *spec = f->spec;
    uint32_t first = f->fit.placement.shares[TD_CPU_SITE].end_layer;
    uint64_t bytes = 0;
    for (uint32_t layer = first; layer < spec->layer_count; layer++) {
        uint32_t window = spec->layers[layer].attention.window;
        bytes += td_pages_for(window ? TD_MIN(tokens, window) : tokens) *
                 td_layer_page_bytes(spec, layer);
    }
    return (double)bytes;
}

/* What the GPUs have for pages, states and cached experts, in the fit that was last measured. */
static double room_for_pools(const td_fitter *f)
{
    double room = 0;
    for (uint32_t site = 1; site < f->fit.placement.site_count; site++)
        room += (double)(f->kv[site] + td_room_left(&f->fit.rooms[site]));
    return room;
}

static td_text place_text(const td_fitter *f, double room, uint32_t tokens)
{
    room -= td_bytes_for_states(f, room);
    double held = tokens * TD_MIN(room / TD_MAX(text_bytes(f, tokens), 1), 1);
    if (f->asked_pages[TD_TIER_DEVICE])
        held = (double)TD_MIN(tokens, f->asked_pages[TD_TIER_DEVICE] * TD_PAGE_TOKENS);
    td_text text = {.tokens = tokens, .device_tokens = (uint32_t)TD_MAX(held, 1)};
    text.cache_bytes = TD_MAX(room - text_bytes(f, text.device_tokens), 0);
    return text;
}

/* The geometric mean of the times for the prompt and for a token, over the texts. So the same gain
 * counts alike in either, and at any length. */
static double mean_ns(const tuner *t, double room)
{
    const td_fitter *f = t->fitter;
    uint32_t context = f->fit.wanted_context;
    size_t count = f->in->params->context ? 1 : TD_COUNT(usual_texts);
    double logs = 0;
    for (size_t i = 0; i < count; i++) {
        td_text text = place_text(f, room, count == 1 ? context : TD_MIN(context, usual_texts[i]));
        logs += log(td_estimate_prefill_ns(&t->estimator, &f->fit.placement, text));
        logs += log(td_estimate_decode_ns(&t->estimator, &f->fit.placement, text));
    }
    return exp(logs / (2.0 * (double)count));
}

/* For the attempt that was last measured. More whole layers leave only where they would stream. */
static void consider(tuner *t, td_attempt a)
{
    const td_placement *placement = &t->fitter->fit.placement;
    if (placement->shares[TD_CPU_SITE].end_layer > t->cpu_layers && !placement->shape.stream_rows)
        return;
    if (!td_all_fits(t->fitter) || t->fitter->fit.rooms[TD_CPU_SITE].used > t->host_end)
        return;
    double ns = mean_ns(t, room_for_pools(t->fitter));
    if (ns * LEAST_GAIN < t->best_ns) {
        t->best = a;
        t->best_ns = ns;
    }
}

/* The level, from that of the attempt last measured on, at which just enough experts have left.
 * Measuring is slow, and what they free is known without it. */
static uint32_t best_expert_level(const tuner *t, td_attempt a)
{
    td_fitter *f = t->fitter;
    double room = room_for_pools(f), least_ns = mean_ns(t, room), freed = 0;
    double host_room = (double)TD_SUB_OR_ZERO(t->host_end, f->fit.rooms[TD_CPU_SITE].used);
    uint32_t best = a.level;
    while (a.level < td_expert_levels(f)) {
        freed += t->estimator.expert_bytes[a.level++];
        if (freed > host_room)
            break;
        td_fitter_set(f, a);
        double ns = mean_ns(t, room + freed);
        if (ns < least_ns) {
            least_ns = ns;
            best = a.level;
        }
    }
    return best;
}

/* Raises the attempt's level until the GPUs have room, and considers that. If they never have, it
 * ends beyond `last_level`. */
static tandem_status raise_level(tuner *t, td_attempt *a, uint32_t last_level)
{
    for (; a->level <= last_level; a->level++) {
        TD_TRY(td_fitter_try(t->fitter, *a));
        if (td_gpus_fit(t->fitter)) {
            consider(t, *a);
            break;
        }
    }
    return TANDEM_OK;
}

/* Leaves the attempt at the lowest level that fits, and also considers some that leave more room.
 * The first experts to go bring the slots with them, so the search for the best is made again. */
static tandem_status try_levels(tuner *t, td_attempt *a, uint32_t last_level)
{
    uint32_t expert_levels = td_expert_levels(t->fitter);
    TD_TRY(raise_level(t, a, last_level));
    td_attempt roomier = *a;
    if (roomier.level >= expert_levels) {
        roomier.level++;
        return raise_level(t, &roomier, last_level);
    }
    for (uint32_t best; (best = best_expert_level(t, roomier)) > roomier.level;) {
        roomier.level = best;
        TD_TRY(raise_level(t, &roomier, last_level));
    }
    return TANDEM_OK;
}

/* A GPU in the host's RAM has no bus to save. */
static bool may_gain(const td_fitter *f)
{
    const td_device_list *devices = f->in->devices;
    if (devices->count == 1 || devices->of[TD_STREAM_SITE].kind == TD_DEVICE_INTEGRATED ||
        f->in->stays_on_gpus)
        return false;
    uint32_t context = f->fit.wanted_context;
    return f->fit.is_short || place_text(f, room_for_pools(f), context).device_tokens < context;
}

/* A whole layer slows every token of the shortest text, so none leaves GPUs that hold them all. The
 * embedding keeps steps from being queued ahead, which only a context that is named makes up for.
 */
static uint32_t last_level_for(const td_fitter *f, td_attempt fullest)
{
    if (f->fit.is_short && f->fit.placement.shares[TD_CPU_SITE].end_expert_layer > 0)
        return td_last_level(f);
    return TD_MAX(fullest.level, td_expert_levels(f) + (f->in->params->context ? 1 : 0));
}

tandem_status td_tune_fit(td_fitter *f, td_attempt fullest)
{
    bool weights_are_short = f->fit.is_short;
    f->fit.favours_kv = false;
    if (!may_gain(f))
        return TANDEM_OK;
    uint64_t host_end = f->fit.rooms[TD_CPU_SITE].used + td_host_share(f);
    tuner t = {.fitter = f,
               .host_end = host_end,
               .cpu_layers = f->fit.placement.shares[TD_CPU_SITE].end_layer,
               .best = fullest};
    td_estimator_init(&t.estimator, &f->fit.placement);
    t.best_ns = mean_ns(&t, room_for_pools(f));

    uint32_t last_level = last_level_for(f, fullest);
    td_attempt a = fullest;
    a.streams = a.caches = true;
    for (; a.rows <= MOST_ROWS; a.rows *= 2) {
        a.kv_tokens = TD_MAX(fullest.kv_tokens, 2 * a.rows);
        TD_TRY(try_levels(&t, &a, last_level));
        if (a.rows >= f->fit.wanted_context)
            break;
    }
    f->fit.favours_kv = !weights_are_short && t.best.level > 0;
    return td_fitter_try(f, t.best);
}
