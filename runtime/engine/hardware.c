#include "engine/hardware.h"

#include <stdlib.h>
#include <string.h>

#include "base/sized.h"
#include "cpu/backend.h"
#include "engine/allot.h"
#include "gpu/tenant.h"

#define HOST_ACCOUNT 0U

/* Drivers and the process take memory that no grant counts, for which every room has a reserve. So
 * this share of a device may go missing before its capacity is taken to have shrunk. */
#define UNCOUNTED_SHARE 20U

typedef struct account {
    td_device_id id;
    uint64_t capacity; /* what was free when last nothing was granted */
    uint64_t granted, peak;
    td_shared_gpu gpu;
} account;

struct tandem_hardware {
    tandem_hardware_params params;

    td_monitor monitor; /* guards the rest */
    td_team *team;      /* started when the CPU is first opened */
    account accounts[TD_ACCOUNTS];
    uint32_t account_count;
    uint32_t first_gpu; /* the account of td_hardware_gpu(), or 0 */
    td_bytes expected;  /* td_need, sorted */
};

tandem_status tandem_hardware_create(const tandem_hardware_params *given, tandem_hardware **out,
                                     tandem_error *err)
{
    *out = NULL;
    tandem_hardware_params params;
    TD_TRY(td_copy_sized(&params, sizeof(params), given, "tandem_hardware_params", err));
    tandem_hardware *hardware = td_zalloc(sizeof(*hardware));
    if (!hardware)
        return td_fail_no_memory(err);
    hardware->params = params;
    hardware->account_count = HOST_ACCOUNT + 1;
    td_monitor_init(&hardware->monitor);
    for (uint32_t i = 0; i < TD_ACCOUNTS; i++)
        td_shared_gpu_init(&hardware->accounts[i].gpu);
    *out = hardware;
    return TANDEM_OK;
}

void tandem_hardware_destroy(tandem_hardware *hardware)
{
    if (!hardware)
        return;
    for (uint32_t i = 0; i < TD_ACCOUNTS; i++)
        td_shared_gpu_destroy(&hardware->accounts[i].gpu);
    td_team_destroy(hardware->team);
    td_bytes_free(&hardware->expected);
    td_monitor_destroy(&hardware->monitor);
    td_free(hardware);
}

void tandem_hardware_describe(tandem_hardware *hardware, tandem_hardware_stats *stats)
{
    td_monitor_lock(&hardware->monitor);
    const account *accounts = hardware->accounts;
    tandem_hardware_stats all = {.size = stats->size,
                                 .host_bytes = accounts[HOST_ACCOUNT].granted,
                                 .host_bytes_peak = accounts[HOST_ACCOUNT].peak};
    for (uint32_t i = HOST_ACCOUNT + 1; i < hardware->account_count; i++) {
        all.device_bytes = TD_MAX(all.device_bytes, accounts[i].granted);
        all.device_bytes_peak = TD_MAX(all.device_bytes_peak, accounts[i].peak);
    }
    td_monitor_unlock(&hardware->monitor);
    memcpy(stats, &all, TD_MIN(stats->size, sizeof(all)));
}

tandem_status td_hardware_adopt(tandem_engine_params *params, tandem_error *err)
{
    if (!params->hardware)
        return TANDEM_OK;
    if (params->threads || params->device_memory_bytes || params->host_memory_bytes)
        return td_fail(err, TANDEM_E_INVALID,
                       "with shared hardware, the threads and the budgets belong in "
                       "tandem_hardware_params; leave those of tandem_engine_params at zero");
    const tandem_hardware_params *shared = &params->hardware->params;
    params->threads = shared->threads;
    params->device_memory_bytes = shared->device_memory_bytes;
    params->host_memory_bytes = shared->host_memory_bytes;
    return TANDEM_OK;
}

/* Called locked, as is the next. TD_NONE if there are too many GPUs. */
static uint32_t account_of(tandem_hardware *hardware, const td_device_info *info)
{
    if (info->kind == TD_DEVICE_CPU)
        return HOST_ACCOUNT;
    td_device_id id = td_device_id_of(info);
    for (uint32_t i = HOST_ACCOUNT + 1; i < hardware->account_count; i++) {
        if (strcmp(hardware->accounts[i].id.text, id.text) == 0)
            return i;
    }
    if (hardware->account_count == TD_ACCOUNTS)
        return TD_NONE;
    hardware->accounts[hardware->account_count].id = id;
    return hardware->account_count++;
}

/* A demand, by account. */
typedef struct tally {
    uint32_t account_of_site[TD_MAX_SITES];
    td_need need;
    uint64_t rooms[TD_ACCOUNTS]; /* UINT64_MAX where it asks for nothing */
} tally;

static tandem_status refuse_gpus(tandem_error *err)
{
    return td_fail(err, TANDEM_E_UNSUPPORTED, "shared hardware can have at most %u GPUs",
                   TD_ACCOUNTS - 1);
}

static tandem_status tally_up(tandem_hardware *hardware, const td_demand *demand, tally *out,
                              tandem_error *err)
{
    *out = (tally){0};
    for (uint32_t i = 0; i < TD_ACCOUNTS; i++)
        out->rooms[i] = UINT64_MAX;
    for (uint32_t site = 0; site < demand->devices->count; site++) {
        uint32_t i = account_of(hardware, &demand->devices->of[site]);
        if (i == TD_NONE)
            return refuse_gpus(err);
        out->account_of_site[site] = i;
        out->need.bytes[i] = demand->rooms[site].used;
        out->rooms[i] = demand->rooms[site].bytes;
    }
    return TANDEM_OK;
}

tandem_status td_hardware_open(tandem_hardware *hardware, const td_device_info *info,
                               td_device **out, tandem_error *err)
{
    if (!hardware)
        return td_device_open(info, out, err);
    *out = NULL;
    td_monitor_lock(&hardware->monitor);
    uint32_t i = account_of(hardware, info);
    tandem_status status = i == TD_NONE ? refuse_gpus(err) : TANDEM_OK;
    if (i == HOST_ACCOUNT && !hardware->team)
        status = td_team_create(info->threads, &hardware->team, err);
    td_team *team = hardware->team;
    td_monitor_unlock(&hardware->monitor);
    if (status)
        return status;
    if (i == HOST_ACCOUNT)
        return td_cpu_open_with(info, team, out, err);
    return td_tenant_open(&hardware->accounts[i].gpu, info, out, err);
}

/* What is free plus what is granted may be too much: pools in RAM are committed only as they are
 * used, and some drivers report a card's whole memory as free. */
uint64_t td_hardware_capacity(tandem_hardware *hardware, const td_device_info *info,
                              uint64_t free_bytes)
{
    if (!hardware)
        return free_bytes;
    td_monitor_lock(&hardware->monitor);
    uint32_t i = account_of(hardware, info);
    if (i != TD_NONE) {
        account *a = &hardware->accounts[i];
        if (a->granted == 0)
            a->capacity = free_bytes;
        free_bytes = TD_MIN(a->capacity, free_bytes + a->granted + a->capacity / UNCOUNTED_SHARE);
    }
    td_monitor_unlock(&hardware->monitor);
    return free_bytes;
}

bool td_hardware_gpu(tandem_hardware *hardware, td_device_id *out)
{
    if (!hardware)
        return false;
    td_monitor_lock(&hardware->monitor);
    bool has_gpu = hardware->first_gpu != HOST_ACCOUNT;
    *out = hardware->accounts[hardware->first_gpu].id;
    td_monitor_unlock(&hardware->monitor);
    return has_gpu;
}

/* Called locked. */
static void note_gpu(tandem_hardware *hardware, const td_demand *demand, const tally *t)
{
    if (hardware->first_gpu == HOST_ACCOUNT)
        hardware->first_gpu = t->account_of_site[demand->devices->count - 1];
}

/* Called locked. */
static tandem_status record_need(tandem_hardware *hardware, const td_need *need, tandem_error *err)
{
    td_bytes *expected = &hardware->expected;
    size_t count = expected->size / sizeof(td_need), at = 0;
    while (at < count && ((td_need *)expected->data)[at].model != need->model)
        at++;
    if (at < count)
        ((td_need *)expected->data)[at] = *need;
    else if (!td_bytes_append(expected, need, sizeof(*need)))
        return td_fail_no_memory(err);
    qsort(expected->data, expected->size / sizeof(td_need), sizeof(td_need), td_need_compare);
    return TANDEM_OK;
}

tandem_status td_hardware_expect(tandem_hardware *hardware, const void *model,
                                 const td_demand *need, bool grows, tandem_error *err)
{
    tally t;
    td_monitor_lock(&hardware->monitor);
    tandem_status status = tally_up(hardware, need, &t, err);
    if (!status) {
        t.need.model = model;
        t.need.grows = grows;
        note_gpu(hardware, need, &t);
        status = record_need(hardware, &t.need, err);
    }
    td_monitor_unlock(&hardware->monitor);
    return status;
}

void td_hardware_allot(tandem_hardware *hardware, const void *model, td_demand *need)
{
    tally t;
    td_monitor_lock(&hardware->monitor);
    if (!tally_up(hardware, need, &t, NULL)) {
        t.need.model = model;
        td_allot(&t.need, (const td_need *)hardware->expected.data,
                 hardware->expected.size / sizeof(td_need), t.rooms);
        for (uint32_t site = 0; site < need->devices->count; site++)
            need->rooms[site].bytes = t.rooms[t.account_of_site[site]];
    }
    td_monitor_unlock(&hardware->monitor);
}

void td_hardware_leftover(tandem_hardware *hardware, td_demand *demand)
{
    td_monitor_lock(&hardware->monitor);
    for (uint32_t site = 0; site < demand->devices->count; site++) {
        td_room *room = &demand->rooms[site];
        uint32_t i = account_of(hardware, &demand->devices->of[site]);
        if (i == TD_NONE || hardware->accounts[i].granted == 0)
            continue;
        room->bytes = TD_SUB_OR_ZERO(room->bytes, hardware->accounts[i].granted);
        room->limited_by = "what the other models leave";
        room->remedy = "unload one";
        room->set_aside = 0;
    }
    td_monitor_unlock(&hardware->monitor);
}

/* Called locked. */
static tandem_status check_room(const tandem_hardware *hardware, const td_demand *demand,
                                const tally *t, tandem_error *err)
{
    for (uint32_t site = 0; site < demand->devices->count; site++) {
        const td_room *room = &demand->rooms[site];
        uint64_t granted = hardware->accounts[t->account_of_site[site]].granted;
        if (granted + room->used > room->bytes)
            return td_fail(err, TANDEM_E_NO_MEMORY,
                           "%s allows %s, of which other models hold %s, but %s is needed; unload "
                           "one, or %s",
                           room->limited_by, td_size(room->bytes).text, td_size(granted).text,
                           td_size(room->used).text, room->remedy);
    }
    return TANDEM_OK;
}

static tandem_status try_to_grant(tandem_hardware *hardware, const td_demand *demand,
                                  uint64_t resident_bytes, td_grant *out, tandem_error *err)
{
    td_host_memory host = td_host_memory_free("");
    if (resident_bytes > host.free_bytes)
        return td_fail(err, TANDEM_E_NO_MEMORY, "%s allows %s, but %s is needed; free some memory",
                       host.limited_by, td_size(host.free_bytes).text,
                       td_size(resident_bytes).text);
    tally t;
    td_monitor_lock(&hardware->monitor);
    tandem_status status = tally_up(hardware, demand, &t, err);
    if (!status)
        status = check_room(hardware, demand, &t, err);
    if (!status) {
        note_gpu(hardware, demand, &t);
        out->hardware = hardware;
        for (uint32_t i = 0; i < TD_ACCOUNTS; i++) {
            account *a = &hardware->accounts[i];
            out->bytes[i] = t.need.bytes[i];
            a->granted += t.need.bytes[i];
            a->peak = TD_MAX(a->peak, a->granted);
        }
    }
    td_monitor_unlock(&hardware->monitor);
    return status;
}

tandem_status td_hardware_grant(tandem_hardware *hardware, const td_demand *demand,
                                uint64_t resident_bytes, td_grant *out, tandem_error *err)
{
    const tandem_hardware_params *params = &hardware->params;
    tandem_status status;
    tandem_error why;
    do
        status = try_to_grant(hardware, demand, resident_bytes, out, &why);
    while (status == TANDEM_E_NO_MEMORY && params->make_room &&
           params->make_room(params->make_room_user));
    return status ? td_fail(err, status, "%s", why.message) : TANDEM_OK;
}

void td_grant_release(td_grant *grant)
{
    tandem_hardware *hardware = grant->hardware;
    if (!hardware)
        return;
    td_monitor_lock(&hardware->monitor);
    for (uint32_t i = 0; i < TD_ACCOUNTS; i++)
        hardware->accounts[i].granted -= grant->bytes[i];
    td_monitor_unlock(&hardware->monitor);
    *grant = (td_grant){0};
}
