/* How much memory there is, and how much of it a placement uses. */
#include "os/thread.h"
#include "placement/fitter.h"

/* For what is not planned here: requests, programs, and the buffers that loading uses. */
#define HOST_RESERVE_BYTES (24 * TD_MIB)

/* The same, of a budget for the host, which is also meant to hold the tokenizer and the code. */
#define MOST_SET_ASIDE_BYTES (64 * TD_MIB)
#define SET_ASIDE_SHARE 8U

static void apply_budget(td_room *room, uint64_t budget, uint64_t free_bytes, const char *field)
{
    if (budget && budget <= free_bytes)
        *room = (td_room){
            .bytes = budget, .limited_by = field, .remedy = "raise it", .is_budget = true};
}

/* A tenth is left to the driver and to other programs. */
td_room td_gpu_room(const td_device_info *gpu, const tandem_engine_params *params)
{
    td_room room = {.bytes = gpu->free_bytes - gpu->free_bytes / 10,
                    .limited_by = "the device's free memory",
                    .remedy = "use " TD_PARAM(device) " = cpu"};
    apply_budget(&room, params->device_memory_bytes, gpu->free_bytes,
                 TD_PARAM(device_memory_bytes));
    return room;
}

void td_find_rooms(const td_budget_input *in, td_room rooms[TD_MAX_SITES])
{
    const td_device_list *devices = in->devices;
    const tandem_engine_params *params = in->params;
    if (in->rooms) {
        memcpy(rooms, in->rooms, devices->count * sizeof(td_room));
        return;
    }
    uint64_t reserve =
        HOST_RESERVE_BYTES + (devices->of[TD_CPU_SITE].threads + 2) * TD_THREAD_STACK_BYTES;
    td_room *host = &rooms[TD_CPU_SITE];
    *host = (td_room){.bytes = TD_SUB_OR_ZERO(in->host.free_bytes, reserve),
                      .limited_by = in->host.limited_by,
                      .remedy = "allow more memory"};
    apply_budget(host, params->host_memory_bytes, host->bytes, TD_PARAM(host_memory_bytes));
    if (host->is_budget) {
        host->set_aside = TD_MIN(host->bytes / SET_ASIDE_SHARE, MOST_SET_ASIDE_BYTES);
        host->bytes -= host->set_aside;
    }
    if (devices->count == 1)
        apply_budget(host, params->device_memory_bytes, host->bytes, TD_PARAM(device_memory_bytes));
    for (uint32_t site = 1; site < devices->count; site++)
        rooms[site] = td_gpu_room(&devices->of[site], params);
}

static void charge(td_fitter *f, uint32_t room, uint64_t weights, uint64_t kv, uint64_t scratch)
{
    f->weights[room] += weights;
    f->kv[room] += kv;
    f->scratch[room] += scratch;
    f->fit.rooms[room].used = f->weights[room] + f->kv[room] + f->scratch[room];
}

/* A GPU that only the drafter uses has no room here. */
static tandem_status charge_drafter(td_fitter *f)
{
    td_exec_memory *memory;
    TD_TRY(td_drafter_memory_plan(f->in->drafter, &f->fit.placement, &memory, f->err));
    for (uint32_t i = 0; i < memory->placement.site_count; i++) {
        const td_site *site = &memory->sites[i];
        td_site_bytes bytes = td_drafter_bytes(memory, &f->fit.placement, i);
        bool has_room = i < f->fit.placement.site_count;
        uint64_t kv = bytes.kv + bytes.states, scratch = bytes.scratch + bytes.backend;
        charge(f, TD_CPU_SITE, 0, 0, bytes.staging);
        if (has_room)
            charge(f, i, bytes.weights, kv, scratch);
        if (i != TD_CPU_SITE && site->info->kind != TD_DEVICE_DISCRETE)
            charge(f, TD_CPU_SITE, bytes.weights, kv, scratch);
        if (has_room && !site->fits_bindings)
            f->overbound_site = i;
    }
    td_exec_memory_destroy(memory);
    return TANDEM_OK;
}

tandem_status td_fitter_measure(td_fitter *f)
{
    td_placement placement = f->fit.placement;
    td_limit_running(f, &placement.shape);
    td_exec_memory *memory;
    TD_TRY(td_exec_memory_plan(&placement, &memory, f->err));
    f->overbound_site = TD_NONE;
    for (uint32_t i = 0; i < f->fit.placement.site_count; i++) {
        const td_site *site = &memory->sites[i];
        td_site_bytes bytes = td_site_bytes_of(site);
        f->weights[i] = f->kv[i] = f->scratch[i] = 0;
        uint64_t kv = bytes.kv + bytes.states;
        charge(f, i, bytes.weights, kv, bytes.scratch + bytes.backend);
        charge(f, TD_CPU_SITE, 0, bytes.host_kv, bytes.staging);
        if (i != TD_CPU_SITE && site->info->kind != TD_DEVICE_DISCRETE)
            charge(f, TD_CPU_SITE, bytes.weights, kv, bytes.scratch + bytes.backend);
        if (!site->fits_bindings)
            f->overbound_site = i;
    }
    td_exec_memory_destroy(memory);
    return f->in->drafter ? charge_drafter(f) : TANDEM_OK;
}

uint64_t td_host_share(const td_fitter *f)
{
    const td_room *host = &f->fit.rooms[TD_CPU_SITE];
    return host->is_budget ? td_room_left(host) : td_room_left(host) / 4 * 3;
}

/* The last GPU that is overfull, else the host's. */
static uint32_t tightest_room(const td_fitter *f)
{
    uint32_t site = f->fit.placement.site_count - 1;
    while (site > 0 && f->fit.rooms[site].used <= f->fit.rooms[site].bytes)
        site--;
    return site;
}

bool td_gpus_fit(const td_fitter *f)
{
    return tightest_room(f) == TD_CPU_SITE;
}

bool td_all_fits(const td_fitter *f)
{
    const td_room *host = &f->fit.rooms[TD_CPU_SITE];
    return td_gpus_fit(f) && host->used <= host->bytes && f->overbound_site == TD_NONE;
}

tandem_status td_fitter_refuse(const td_fitter *f)
{
    uint32_t site = tightest_room(f);
    const td_room *room = &f->fit.rooms[site];
    const td_placement *placement = &f->fit.placement;
    if (room->used <= room->bytes)
        return td_fail(f->err, TANDEM_E_NO_MEMORY,
                       "a step's buffers exceed the device's binding limit of %s; "
                       "lower " TD_PARAM(context) ", or use " TD_PARAM(device) " = cpu",
                       td_size(placement->devices[f->overbound_site].max_binding_bytes).text);
    if (room->bytes == 0)
        return td_fail(f->err, TANDEM_E_NO_MEMORY, "%s is used up before the model is loaded; %s%s",
                       room->limited_by, room->remedy,
                       site == TD_CPU_SITE && placement->site_count > 1
                           ? ", or use " TD_PARAM(device) " = cpu"
                           : "");

    uint64_t enough = room->used + room->used / 20; /* even when it is rounded down */
    enough += room->set_aside ? TD_MIN(enough / (SET_ASIDE_SHARE - 1), MOST_SET_ASIDE_BYTES) : 0;
    const char *fewest = td_layer_parts(f->spec) < f->spec->layer_count
                             ? ", even with only the layers that share their KV there"
                             : ", even with only one layer there";
    bool asks_for_pool = f->asked_pages[TD_TIER_DEVICE] || f->asked_pages[TD_TIER_HOST];
    return td_fail(f->err, TANDEM_E_NO_MEMORY,
                   "%s allows %s, but about %s is needed (weights %s, KV cache %s, scratch %s)%s; "
                   "%s, or use %sa smaller or quantised model",
                   room->limited_by, td_size(room->bytes + room->set_aside).text,
                   td_size(enough).text, td_size(f->weights[site]).text, td_size(f->kv[site]).text,
                   td_size(f->scratch[site]).text,
                   site != TD_CPU_SITE && f->fit.is_short ? fewest : "", room->remedy,
                   asks_for_pool ? "a smaller KV pool or " : "");
}
