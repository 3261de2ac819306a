/* Which devices an engine uses, and where their costs come from. */
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "engine/backends.h"
#include "engine/hardware.h"
#include "engine/setup.h"
#include "os/host.h"
#include "tuning/select.h"

/* Mesa's and PoCL's drivers map about 430 MB between them, and never give it back. */
#define DRIVER_ADDRESS_BYTES TD_GIB

td_device_list td_device_list_of(const td_device_info *device)
{
    if (device->kind == TD_DEVICE_CPU)
        return (td_device_list){.count = 1, .of = {*device}};
    return (td_device_list){.count = 2, .of = {td_cpu_info(), *device}};
}

bool td_setup_is_auto(const td_setup *setup)
{
    return !setup->params.device || strcmp(setup->params.device, "auto") == 0;
}

static tandem_status add_named(td_device_list *list, td_holds *holds, const char *name,
                               const char *all, tandem_error *err)
{
    td_device_info info;
    if (strcmp(name, "auto") == 0)
        return td_fail(err, TANDEM_E_INVALID, "auto cannot be part of a list of devices (%s)", all);
    TD_TRY(td_device_find(name, holds, &info, err));
    bool is_repeated = info.kind == TD_DEVICE_CPU && list->names_cpu;
    for (uint32_t i = 1; i < list->count; i++)
        is_repeated |= list->of[i].backend == info.backend && list->of[i].index == info.index;
    if (is_repeated)
        return td_fail(err, TANDEM_E_INVALID,
                       "%s names %s twice; `tandem devices` lists the numbers there are", all,
                       td_device_id_of(&info).text);
    if (info.kind == TD_DEVICE_CPU)
        list->names_cpu = true;
    else if (list->count == TD_MAX_SITES)
        return td_fail(err, TANDEM_E_INVALID, "%s lists more than %u GPUs", all, TD_MAX_GPUS);
    else
        list->of[list->count++] = info;
    return TANDEM_OK;
}

static tandem_status list_named(const char *names, td_holds *holds, td_device_list *list,
                                tandem_error *err)
{
    for (const char *at = names;; at++) {
        char name[64];
        at += strspn(at, " ");
        size_t length = strcspn(at, ",");
        snprintf(name, sizeof(name), "%.*s", (int)TD_MIN(length, sizeof(name) - 1), at);
        TD_TRY(add_named(list, holds, name, names, err));
        at += length;
        if (!*at)
            break;
    }
    list->names_cpu &= list->count > 1;
    return TANDEM_OK;
}

/* Each backend's best, since one card may be faster through one than through another. Beside a
 * discrete card an integrated one is not worth measuring, and a software one never is. */
static void list_candidates(td_holds *holds, td_device_list *list)
{
    td_listing listing;
    td_device_kind least = TD_DEVICE_INTEGRATED;
    for (size_t i = 1; td_backend_list(i, holds, &listing) && list->count < TD_MAX_SITES; i++) {
        const td_device_info *best = listing.count ? td_listing_best(&listing) : NULL;
        if (!best || best->kind < least)
            continue;
        list->count = best->kind > least ? 1 : list->count;
        least = best->kind;
        list->of[list->count++] = *best;
    }
}

/* Whether the model fits the address space, but would not after a search for GPUs. */
static bool drivers_crowd_out(const td_setup *setup)
{
    td_share all = td_share_all(&setup->model->spec);
    all.quantize = setup->quantize;
    uint64_t weights = td_share_bytes(setup->model, &all), room = td_host_address_space_free("");
    return room > weights && room - weights < DRIVER_ADDRESS_BYTES;
}

static tandem_status list_devices(td_setup *setup, td_device_list *out, tandem_error *err)
{
    *out = (td_device_list){.count = 1, .of = {td_cpu_info()}};
    if (!td_setup_is_auto(setup))
        return list_named(setup->params.device, &setup->holds, out, err);
    /* Models that share hardware would else reach one card through several backends. */
    td_device_id gpu;
    if (td_hardware_gpu(setup->params.hardware, &gpu) &&
        !add_named(out, &setup->holds, gpu.text, gpu.text, NULL))
        return TANDEM_OK;
    if (drivers_crowd_out(setup))
        td_log(&setup->params, TANDEM_LOG_WARNING,
               "no GPU is looked for: the address-space limit (ulimit -v) leaves no room for its "
               "driver; " TD_PARAM(device) " names one all the same");
    else
        list_candidates(&setup->holds, out);
    return TANDEM_OK;
}

/* A card that is only held still has a driver's state in its memory. */
static void hold_only(td_setup *setup, const td_device_list *list)
{
    td_holds_release(&setup->holds, list->of, list->count);
}

tandem_status td_setup_list(td_setup *setup, td_device_list *out, tandem_error *err)
{
    TD_TRY(list_devices(setup, out, err));
    hold_only(setup, out);
    return TANDEM_OK;
}

static tandem_status read_given_profile(td_setup *setup, uint32_t site, tandem_error *err)
{
    const char *path = setup->params.profile_path;
    td_subject subject = td_setup_subject(setup, site);
    td_profile_key key = td_profile_key_of(&subject);
    td_profile profile;
    tandem_status status = td_profile_read(path, &profile, err);
    if (status)
        return td_context(err, status,
                          TD_PARAM(profile_path) " takes what `tandem profile --output` writes");
    const char *difference = td_profile_key_difference(&key, &profile.key);
    if (difference)
        td_log(&setup->params, TANDEM_LOG_WARNING,
               "%s was measured with another %s, so its predictions may be far off at first", path,
               difference);
    setup->costs[site] = profile.costs;
    setup->has_costs[site] = true;
    return TANDEM_OK;
}

static bool measure(const td_subject *subject, bool is_quick, td_profile *out)
{
    tandem_error why;
    if (td_profile_measure(subject, is_quick, out, &why)) {
        td_log(subject->params, TANDEM_LOG_WARNING, "%s cannot be profiled: %s",
               td_device_id_of(subject->device).text, why.message);
        return false;
    }
    if (td_profile_write(td_profile_path(&out->key).text, out, &why))
        td_log(subject->params, TANDEM_LOG_WARNING, "the profile is measured at every start: %s",
               why.message);
    return true;
}

/* An engine works without costs, so nothing here is a failure. */
static void find_costs(td_setup *setup, uint32_t site, bool is_needed)
{
    if (setup->has_costs[site] || setup->profiling == TD_PROFILING_NONE ||
        td_progress_report(setup->progress, 0, NULL))
        return;
    td_subject subject = td_setup_subject(setup, site);
    td_profile profile;
    tandem_error why;
    tandem_status status = td_profile_load(&subject, &profile, &why);
    setup->has_costs[site] = !status;
    if (status && is_needed && setup->profiling == TD_PROFILING_QUICK) {
        td_log(&setup->params, TANDEM_LOG_INFO, "taking a quick profile of %s: %s",
               td_device_id_of(subject.device).text, why.message);
        setup->has_costs[site] = measure(&subject, true, &profile);
    }
    if (is_needed && setup->profiling == TD_PROFILING_FULL)
        setup->has_costs[site] = measure(&subject, false, &profile);
    if (setup->has_costs[site])
        setup->costs[site] = profile.costs;
}

/* Whatever may change a GPU's description goes here, before anything is planned from it. */
static tandem_status select_kernels(const td_setup *setup, td_device_info *gpu, tandem_error *err)
{
    static const td_effort efforts[] = {[TD_PROFILING_STORED] = TD_EFFORT_STORED,
                                        [TD_PROFILING_QUICK] = TD_EFFORT_QUICK,
                                        [TD_PROFILING_FULL] = TD_EFFORT_FULL};
    if (setup->profiling == TD_PROFILING_NONE)
        return TANDEM_OK;
    TD_TRY(td_progress_report(setup->progress, 0, err));
    td_needs needs;
    TD_TRY(td_needs_of(setup->model, setup->quantize, gpu, &needs, err));

    /* Its trials size themselves by what is free. */
    uint64_t free_bytes = gpu->free_bytes, budget = setup->params.device_memory_bytes;
    gpu->free_bytes = budget ? TD_MIN(budget, free_bytes) : free_bytes;
    tandem_status status =
        td_select_kernels(gpu, &needs, efforts[setup->profiling], &setup->params, err);
    gpu->free_bytes = free_bytes;
    return status;
}

tandem_status td_setup_adopt(td_setup *setup, const td_device_list *list, tandem_error *err)
{
    setup->devices = *list;
    memset(setup->has_costs, 0, sizeof(setup->has_costs));
    if (setup->params.threads)
        setup->devices.of[TD_CPU_SITE].threads = setup->params.threads;
    for (uint32_t site = 1; site < list->count; site++) {
        td_device_info *gpu = &setup->devices.of[site];
        TD_TRY(select_kernels(setup, gpu, err));
        gpu->free_bytes = td_hardware_capacity(setup->params.hardware, gpu, gpu->free_bytes);
    }
    return TANDEM_OK;
}

tandem_status td_setup_fit_at_all(td_setup *setup, td_fit *out, tandem_error *err)
{
    tandem_status status = td_setup_fit(setup, out, err);
    if (status != TANDEM_E_NO_MEMORY)
        return status;
    const td_device_list as_tuned = setup->devices;
    bool has_more_room = false;
    for (uint32_t site = 1; site < setup->devices.count; site++)
        has_more_room |= td_variant_forgo_blas(&setup->devices.of[site]);
    if (has_more_room && (status = td_setup_fit(setup, out, err)))
        setup->devices = as_tuned;
    return status;
}

/* A given profile is of the last device. A model that does not fit is not measured first. */
tandem_status td_setup_use(td_setup *setup, const td_device_list *list, tandem_error *err)
{
    td_fit fit;
    TD_TRY(td_setup_adopt(setup, list, err));
    TD_TRY(td_setup_fit_at_all(setup, &fit, err));
    if (setup->params.profile_path)
        TD_TRY(read_given_profile(setup, list->count - 1, err));
    for (uint32_t site = 0; site < list->count; site++) {
        bool runs = td_share_computes(&fit.placement.shares[site]);
        bool steers = list->count > 1 && (site != TD_CPU_SITE || runs) &&
                      setup->schedule != TD_SCHEDULE_DEVICE_ONLY;
        find_costs(setup, site, setup->profiling == TD_PROFILING_FULL ? runs : steers);
    }
    return TANDEM_OK;
}

/* The device's budget and pool were meant for a GPU. */
static tandem_status use_cpu_instead(td_setup *setup, const td_device_info *cpu, tandem_error *err)
{
    setup->params.device_memory_bytes = setup->params.device_kv_tokens = 0;
    return td_setup_use(setup, &(td_device_list){.count = 1, .of = {*cpu}}, err);
}

tandem_status td_setup_fall_back(td_setup *setup, const tandem_error *cause, tandem_error *err)
{
    td_device_id id = td_device_id_of(&setup->devices.of[setup->devices.count - 1]);
    td_log(&setup->params, TANDEM_LOG_WARNING, "running on the CPU, since %s cannot be used: %s",
           id.text, cause->message);
    snprintf(setup->why, sizeof(setup->why), "%s cannot be used", id.text);
    td_holds_release(&setup->holds, NULL, 0);
    return use_cpu_instead(setup, &setup->devices.of[TD_CPU_SITE], err);
}

/* One device, tried on its own. */
typedef struct candidate {
    td_setup setup; /* borrows the model */
    bool fits, is_predicted;
    td_speed speed;
} candidate;

static void try_candidate(const td_setup *base, const td_device_list *list, uint32_t index,
                          candidate *out)
{
    td_setup *setup = &out->setup;
    const td_device_info *cpu = &list->of[TD_CPU_SITE];
    td_fit fit;
    tandem_error why;
    *setup = *base;
    setup->params.profile_path = NULL;
    tandem_status status =
        index == TD_CPU_SITE
            ? use_cpu_instead(setup, cpu, &why)
            : td_setup_use(setup, &(td_device_list){.count = 2, .of = {*cpu, list->of[index]}},
                           &why);
    out->fits = !status && !td_setup_fit(setup, &fit, &why);
    if (!out->fits && index != TD_CPU_SITE && status != TANDEM_E_CANCELLED)
        td_log(&base->params, TANDEM_LOG_WARNING, "%s cannot be used: %s",
               td_device_id_of(&list->of[index]).text, why.message);
    for (uint32_t site = 0; out->fits && site < setup->devices.count; site++)
        find_costs(setup, site, td_share_computes(&fit.placement.shares[site]));
    out->is_predicted = out->fits && td_setup_predict(setup, &fit.placement, &out->speed);
}

/* Without figures, a discrete card is taken to be faster than the CPU, and no other GPU is. */
static bool is_better(const candidate *gpu, const candidate *best)
{
    if (!gpu->fits || !best->fits)
        return gpu->fits;
    bool wants_gpu =
        gpu->setup.schedule != TD_SCHEDULE_AUTO && gpu->setup.schedule != TD_SCHEDULE_DEVICE_ONLY;
    if (best->setup.devices.count == 1 && wants_gpu)
        return true;
    if (gpu->is_predicted && best->is_predicted)
        return gpu->speed.request_s < best->speed.request_s;
    return best->setup.devices.count == 1 && gpu->setup.devices.of[1].kind == TD_DEVICE_DISCRETE;
}

static void explain(const td_device_list *list, const candidate *candidates, char *text,
                    size_t capacity)
{
    size_t used = (size_t)snprintf(text, capacity, "for %u tokens in and %u out", TD_TYPICAL_PROMPT,
                                   TD_TYPICAL_REPLY);
    for (uint32_t i = 0; i < list->count && used < capacity; i++) {
        char verdict[48];
        if (candidates[i].is_predicted)
            snprintf(verdict, sizeof(verdict), "should take %.3g s", candidates[i].speed.request_s);
        else
            snprintf(verdict, sizeof(verdict),
                     candidates[i].fits ? "has no profile yet" : "cannot be used");
        used += (size_t)snprintf(text + used, capacity - used, ", %s %s",
                                 td_device_id_of(&list->of[i]).text, verdict);
    }
}

tandem_status td_setup_use_fastest(td_setup *setup, const td_device_list *list, tandem_error *err)
{
    if (list->count == 1) {
        snprintf(setup->why, sizeof(setup->why),
                 drivers_crowd_out(setup)
                     ? "the address-space limit leaves no room for a GPU's driver"
                     : "there is no GPU, or only a software one");
        return td_setup_use(setup, list, err);
    }
    candidate *candidates = td_calloc(list->count, sizeof(candidate));
    if (!candidates)
        return td_fail_no_memory(err);
    const candidate *best = &candidates[TD_CPU_SITE];
    for (uint32_t i = 0; i < list->count; i++) {
        try_candidate(setup, list, i, &candidates[i]);
        best = i != TD_CPU_SITE && is_better(&candidates[i], best) ? &candidates[i] : best;
    }
    const char *profile_path = setup->params.profile_path;
    *setup = best->setup;
    hold_only(setup, &setup->devices);
    setup->params.profile_path = profile_path;
    explain(list, candidates, setup->why, sizeof(setup->why));
    td_free(candidates);
    return profile_path ? read_given_profile(setup, setup->devices.count - 1, err) : TANDEM_OK;
}

tandem_status td_setup_choose(td_setup *setup, tandem_error *err)
{
    td_device_list list;
    TD_TRY(td_setup_list(setup, &list, err));
    if (td_setup_is_auto(setup))
        return td_setup_use_fastest(setup, &list, err);
    snprintf(setup->why, sizeof(setup->why), TD_PARAM(device) " names %s",
             list.count + list.names_cpu > 2 ? "them" : "it");
    return td_setup_use(setup, &list, err);
}
