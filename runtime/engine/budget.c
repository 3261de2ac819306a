#include "engine/budget.h"

#include "os/thread.h"

#define DEFAULT_ROWS 512U
#define MIN_ROWS 16U
#define DEFAULT_RUNNING 256U

/* Each request takes a row of logits, and the CPU is bound by arithmetic well before this many. */
#define DEFAULT_RUNNING_ON_CPU 64U

#define MAX_STAGING_BYTES (128 * TD_MIB)

/* For what is not planned here: requests, programs, and the buffers that loading uses. */
#define HOST_RESERVE_BYTES (24 * TD_MIB)

/* One side's memory. */
typedef struct room {
    uint64_t bytes;
    const char *limited_by;
    const char *remedy;
    bool is_budget; /* the user's figure, which may be used to the full */
} room;

typedef struct fitter {
    const td_budget_input *in;
    room rooms[TD_TIERS];
    uint64_t asked_pages[TD_TIERS];
    bool uses_host;
    tandem_error *err;
} fitter;

/* Bytes by side. Memory that the device shares with the host counts on both. */
typedef struct usage {
    uint64_t total[TD_TIERS];
    uint64_t scratch;
    bool fits_bindings;
} usage;

uint64_t td_scratch_bytes(const td_exec_memory *memory, td_tier side)
{
    const td_arena *regions = memory->regions;
    if (side == TD_TIER_DEVICE)
        return regions[TD_REGION_DEVICE_SCRATCH].bytes;
    return regions[TD_REGION_UPLOAD].bytes + regions[TD_REGION_READBACK].bytes +
           regions[TD_REGION_HOST_SCRATCH].bytes;
}

static void find_rooms(fitter *f)
{
    const td_budget_input *in = f->in;
    const tandem_engine_params *params = in->params;
    uint64_t reserve = HOST_RESERVE_BYTES + (in->cpu->threads + 1) * TD_THREAD_STACK_BYTES;
    room *host = &f->rooms[TD_TIER_HOST], *device = &f->rooms[TD_TIER_DEVICE];

    *host = (room){TD_SUB_OR_ZERO(in->host.free_bytes, reserve), in->host.limited_by,
                   "allow more memory", false};
    if (params->host_memory_bytes && params->host_memory_bytes <= host->bytes)
        *host = (room){params->host_memory_bytes, "--host-memory", "raise it", true};

    /* A tenth is left to the driver and to other programs. */
    uint64_t free = in->device->kind == TD_DEVICE_CPU ? UINT64_MAX : in->device->free_bytes;
    *device = (room){free - free / 10, "the device's free memory", "use --device cpu", false};
    if (params->device_memory_bytes && params->device_memory_bytes <= free)
        *device = (room){params->device_memory_bytes, "--device-memory", "raise it", true};
}

static tandem_status measure(const fitter *f, const td_exec_shape *shape, usage *out)
{
    const td_budget_input *in = f->in;
    td_exec_memory *memory;
    TD_TRY(td_exec_memory_plan(in->spec, shape, in->device, in->cpu, &memory, f->err));
    uint64_t device = in->weight_bytes + td_scratch_bytes(memory, TD_TIER_DEVICE) +
                      memory->regions[TD_REGION_DEVICE_KV].bytes;
    uint64_t host =
        td_scratch_bytes(memory, TD_TIER_HOST) + memory->regions[TD_REGION_HOST_KV].bytes;
    *out = (usage){
        .total = {device + (in->device->kind == TD_DEVICE_CPU ? host : 0),
                  host + (in->device->kind == TD_DEVICE_DISCRETE ? 0 : device)},
        .scratch =
            td_scratch_bytes(memory, TD_TIER_DEVICE) + td_scratch_bytes(memory, TD_TIER_HOST),
        .fits_bindings = memory->largest_binding <= in->device->max_binding_bytes,
    };
    td_exec_memory_destroy(memory);
    return TANDEM_OK;
}

static uint64_t left(const fitter *f, const usage *used, td_tier side)
{
    return TD_SUB_OR_ZERO(f->rooms[side].bytes, used->total[side]);
}

static uint32_t wanted_context(const fitter *f)
{
    return f->in->params->context ? f->in->params->context : f->in->spec->context;
}

/* The shape for a step size, with the smallest pools that the parameters allow. */
static td_exec_shape least_shape(const fitter *f, uint32_t rows)
{
    const td_budget_input *in = f->in;
    uint32_t usual = in->device->kind == TD_DEVICE_CPU ? DEFAULT_RUNNING_ON_CPU : DEFAULT_RUNNING;
    uint32_t running = in->params->max_running ? in->params->max_running : usual;
    uint64_t logit_rows =
        in->device->max_binding_bytes / (TD_ROUND_UP(in->spec->vocab, 4) * sizeof(float));
    td_exec_shape shape = {
        .max_rows = rows,
        .max_running = (uint32_t)TD_MIN(TD_MIN(running, rows), TD_MAX(logit_rows, 1)),
        .context = wanted_context(f),
        .pages = {(uint32_t)TD_MAX(f->asked_pages[TD_TIER_DEVICE], 1)},
    };
    if (f->uses_host) {
        uint64_t staged = TD_MAX(MAX_STAGING_BYTES / td_model_page_bytes(in->spec), 1);
        shape.pages[TD_TIER_HOST] = (uint32_t)TD_MAX(f->asked_pages[TD_TIER_HOST], 1);
        shape.max_migrations = (uint32_t)TD_MIN(td_pages_for(rows), staged);
    }
    return shape;
}

static tandem_status refuse(const fitter *f, const td_exec_shape *shape, const usage *used,
                            td_tier side)
{
    const room *r = &f->rooms[side];
    bool has_weights = side == TD_TIER_DEVICE || f->in->device->kind != TD_DEVICE_DISCRETE;
    uint64_t weights = has_weights ? f->in->weight_bytes : 0;
    uint64_t pages = (has_weights ? shape->pages[TD_TIER_DEVICE] : 0) +
                     (uint64_t)(side == TD_TIER_HOST ? shape->pages[TD_TIER_HOST] : 0);
    uint64_t kv = pages * td_model_page_bytes(f->in->spec);
    uint64_t enough = used->total[side] + used->total[side] / 20; /* even when it is rounded down */
    if (r->bytes == 0)
        return td_fail(f->err, TANDEM_E_NO_MEMORY, "%s is used up before the model is loaded; %s%s",
                       r->limited_by, r->remedy,
                       side == TD_TIER_HOST && f->in->device->kind != TD_DEVICE_CPU
                           ? ", or use --device cpu"
                           : "");
    return td_fail(
        f->err, TANDEM_E_NO_MEMORY,
        "%s allows %s, but about %s is needed (weights %s, KV cache %s, scratch %s); "
        "%s, or use %sa smaller or quantised model",
        r->limited_by, td_size(r->bytes).text, td_size(enough).text, td_size(weights).text,
        td_size(kv).text, td_size(used->total[side] - weights - kv).text, r->remedy,
        f->asked_pages[TD_TIER_DEVICE] || f->asked_pages[TD_TIER_HOST] ? "a smaller KV pool or "
                                                                       : "");
}

/* Halves the step until its scratch fits, and leaves most of the room to pools that need sizing. */
static tandem_status fit_step(const fitter *f, td_exec_shape *shape, usage *used)
{
    bool sizes_pools =
        !f->asked_pages[TD_TIER_DEVICE] || (f->uses_host && !f->asked_pages[TD_TIER_HOST]);
    for (uint32_t rows = TD_MAX(DEFAULT_ROWS, f->in->params->max_running);;
         rows = TD_MAX(rows / 2, MIN_ROWS)) {
        *shape = least_shape(f, rows);
        TD_TRY(measure(f, shape, used));
        uint64_t spare = TD_MIN(left(f, used, TD_TIER_DEVICE), left(f, used, TD_TIER_HOST));
        if (rows == MIN_ROWS ||
            (used->fits_bindings && spare > (sizes_pools ? 2 * used->scratch : 0)))
            break;
    }
    for (td_tier side = 0; side < TD_TIERS; side++) {
        if (used->total[side] > f->rooms[side].bytes)
            return refuse(f, shape, used, side);
    }
    if (!used->fits_bindings)
        return td_fail(f->err, TANDEM_E_NO_MEMORY,
                       "a step's buffers exceed the device's binding limit of %s; lower --context, "
                       "or use --device cpu",
                       td_size(f->in->device->max_binding_bytes).text);
    return TANDEM_OK;
}

/* What a pool may take of the host's room. Unless that is a budget, some stays with the system. */
static uint64_t host_share(const fitter *f, const usage *used)
{
    uint64_t bytes = left(f, used, TD_TIER_HOST);
    return f->rooms[TD_TIER_HOST].is_budget ? bytes : bytes / 4 * 3;
}

/* Grows a pool from its one page into `bytes` more, but not beyond what requests can fill. */
static void grow_pool(const fitter *f, td_exec_shape *shape, td_tier tier, uint64_t bytes)
{
    const td_spec *spec = f->in->spec;
    uint64_t padding = (uint64_t)spec->layer_count * TD_MAX_BANKS * TD_SPAN_ALIGN;
    uint64_t pages = 1 + TD_SUB_OR_ZERO(bytes, padding) / td_model_page_bytes(spec);
    uint64_t useful = (uint64_t)shape->max_running * (td_pages_for(shape->context) + 1);
    uint32_t most = td_max_pool_pages(tier == TD_TIER_HOST ? f->in->cpu : f->in->device,
                                      td_page_bytes(spec->heads));
    shape->pages[tier] = (uint32_t)TD_MIN(TD_MIN(pages, useful), most);
}

static tandem_status fit(const fitter *f, td_exec_shape *shape)
{
    usage used;
    TD_TRY(fit_step(f, shape, &used));
    if (!f->asked_pages[TD_TIER_DEVICE]) {
        uint64_t shared = host_share(f, &used) / (f->uses_host ? 2 : 1);
        uint64_t own = left(f, &used, TD_TIER_DEVICE);
        grow_pool(f, shape, TD_TIER_DEVICE,
                  f->in->device->kind == TD_DEVICE_DISCRETE ? own : TD_MIN(own, shared));
        TD_TRY(measure(f, shape, &used));
    }
    if (f->uses_host && !f->asked_pages[TD_TIER_HOST])
        grow_pool(f, shape, TD_TIER_HOST, host_share(f, &used));

    uint32_t tokens = (shape->pages[TD_TIER_DEVICE] + shape->pages[TD_TIER_HOST]) * TD_PAGE_TOKENS;
    shape->context = TD_MIN(shape->context, tokens);
    shape->max_migrations = TD_MIN(shape->max_migrations, shape->pages[TD_TIER_DEVICE]);
    return TANDEM_OK;
}

static tandem_status check_pool(const fitter *f, td_tier tier, const td_device_info *info,
                                const char *flag)
{
    uint64_t most = td_max_pool_pages(info, td_page_bytes(f->in->spec->heads));
    if (f->asked_pages[tier] > most || most == 0)
        return td_fail(f->err, TANDEM_E_NO_MEMORY,
                       "a pool on %s holds at most %" PRIu64 " tokens of this model; lower %s",
                       td_device_id_of(info).text, most * TD_PAGE_TOKENS, flag);
    return TANDEM_OK;
}

tandem_status td_budget_fit(const td_budget_input *in, td_exec_shape *out, tandem_error *err)
{
    fitter f = {
        .in = in,
        .asked_pages = {TD_DIV_UP(in->params->device_kv_tokens, TD_PAGE_TOKENS),
                        TD_DIV_UP(in->params->host_kv_tokens, TD_PAGE_TOKENS)},
        .uses_host = in->schedule == TD_SCHEDULE_SPLIT,
        .err = err,
    };
    find_rooms(&f);
    TD_TRY(check_pool(&f, TD_TIER_DEVICE, in->device, "--device-kv-tokens"));
    TD_TRY(check_pool(&f, TD_TIER_HOST, in->cpu, "--host-kv-tokens"));
    TD_TRY(fit(&f, out));

    /* `auto` needs a host pool only if one request can outgrow the device's. */
    if (in->schedule == TD_SCHEDULE_AUTO && out->context < wanted_context(&f)) {
        td_exec_shape hybrid;
        f.uses_host = true;
        f.err = f.asked_pages[TD_TIER_HOST] ? err : NULL;
        tandem_status status = fit(&f, &hybrid);
        if (!status && hybrid.context > out->context)
            *out = hybrid;
        return f.asked_pages[TD_TIER_HOST] ? status : TANDEM_OK;
    }
    return TANDEM_OK;
}
