#include "engine/backends.h"

#include <stdlib.h>
#include <string.h>

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "opencl/backend.h"
#include "vulkan/backend.h"

/* Without an implementation, a backend is known by name only. */
static const struct {
    const char *name;
    const td_backend *backend;
    const char *why_missing;
} backends[] = {
    {"cpu", &td_cpu_backend, NULL},
#if TD_HAVE_CUDA
    {"cuda", &td_cuda_backend, NULL},
#else
    {"cuda", NULL, "this build has no CUDA backend; install nvcc 12 or later, and build again"},
#endif
#if TD_HAVE_VULKAN
    {"vulkan", &td_vulkan_backend, NULL},
#else
    {"vulkan", NULL,
     "this build has no Vulkan backend; install glslang and the Vulkan headers, and build again"},
#endif
#if TD_HAVE_OPENCL
    {"opencl", &td_opencl_backend, NULL},
#else
    {"opencl", NULL,
     "this build has no OpenCL backend; install the OpenCL headers, and build again"},
#endif
};

_Static_assert(TD_COUNT(backends) == TD_BACKENDS, "TD_BACKENDS counts the rows");

static bool is_of(const struct td_hold *hold, const td_device_info *info)
{
    return hold->backend == info->backend && hold->index == info->index;
}

/* Reads the free memory. A card that was held already needs no second hold. */
static tandem_status hold(td_holds *holds, td_device_info *info, tandem_error *err)
{
    if (!info->backend->hold)
        return TANDEM_OK;
    void *held;
    TD_TRY(info->backend->hold(info, &held, err));
    bool is_wanted = holds->count < TD_COUNT(holds->of);
    for (size_t i = 0; i < holds->count; i++)
        is_wanted &= !is_of(&holds->of[i], info);
    if (is_wanted)
        holds->of[holds->count++] = (struct td_hold){info->backend, info->index, held};
    else
        info->backend->let_go(held);
    return TANDEM_OK;
}

void td_holds_release(td_holds *holds, const td_device_info *kept, size_t count)
{
    for (size_t i = holds->count; i-- > 0;) {
        bool is_kept = false;
        for (size_t k = 0; k < count; k++)
            is_kept |= is_of(&holds->of[i], &kept[k]);
        if (is_kept)
            continue;
        holds->of[i].backend->let_go(holds->of[i].held);
        holds->of[i] = holds->of[--holds->count];
    }
}

static void list_without_holding(size_t index, td_listing *out)
{
    *out = (td_listing){.backend = backends[index].name};
    if (backends[index].backend)
        out->count = backends[index].backend->list(out->devices, TD_MAX_DEVICES, &out->why_none);
    else
        td_error_set(&out->why_none, TANDEM_E_UNSUPPORTED, "%s", backends[index].why_missing);
}

/* A card that another process has to itself, or has filled, stays listed with no free memory, so
 * that the others keep their numbers. If all are so, that is why there is none. */
bool td_backend_list(size_t index, td_holds *holds, td_listing *out)
{
    if (index >= TD_COUNT(backends))
        return false;
    list_without_holding(index, out);
    bool has_usable = false;
    for (size_t i = 0; i < out->count; i++)
        has_usable |= !hold(holds, &out->devices[i], &out->why_none);
    if (!has_usable)
        out->count = 0;
    return true;
}

td_device_info td_cpu_info(void)
{
    td_device_info info;
    td_cpu_backend.list(&info, 1, NULL);
    return info;
}

const td_device_info *td_listing_best(const td_listing *listing)
{
    const td_device_info *best = listing->devices;
    for (const td_device_info *info = best; info < listing->devices + listing->count; info++) {
        if (info->kind > best->kind ||
            (info->kind == best->kind && info->free_bytes > best->free_bytes))
            best = info;
    }
    return best;
}

static td_device_info choose_automatically(td_holds *holds)
{
    td_listing listing;
    for (size_t i = 1; td_backend_list(i, holds, &listing); i++) {
        if (listing.count && td_listing_best(&listing)->kind == TD_DEVICE_DISCRETE)
            return *td_listing_best(&listing);
    }
    return td_cpu_info();
}

/* `number` is the text after the colon, or NULL. */
static tandem_status choose_in(size_t backend, const char *number, td_holds *holds,
                               td_device_info *out, tandem_error *err)
{
    td_listing listing;
    if (number)
        list_without_holding(backend, &listing);
    else
        td_backend_list(backend, holds, &listing);
    if (listing.count == 0)
        return td_fail(err, TANDEM_E_DEVICE, "no %s device: %s; or use " TD_PARAM(device) " = cpu",
                       listing.backend, listing.why_none.message);
    unsigned long index = number ? strtoul(number, NULL, 10) : 0;
    if (index >= listing.count)
        return td_fail(err, TANDEM_E_DEVICE,
                       "there is no %s:%s; `tandem devices` lists those there are", listing.backend,
                       number);
    *out = number ? listing.devices[index] : *td_listing_best(&listing);
    tandem_status status = number ? hold(holds, out, err) : TANDEM_OK;
    return status ? td_context(err, status, "%s", td_device_id_of(out).text) : TANDEM_OK;
}

tandem_status td_device_find(const char *name, td_holds *holds, td_device_info *out,
                             tandem_error *err)
{
    if (!name || strcmp(name, "auto") == 0) {
        *out = choose_automatically(holds);
        return TANDEM_OK;
    }
    size_t length = strcspn(name, ":");
    const char *number = name[length] ? name + length + 1 : NULL;
    bool is_well_formed = !number || (*number && !number[strspn(number, "0123456789")]);
    for (size_t i = 0; is_well_formed && i < TD_COUNT(backends); i++) {
        if (strlen(backends[i].name) == length && strncmp(name, backends[i].name, length) == 0)
            return choose_in(i, number, holds, out, err);
    }
    return td_fail(err, TANDEM_E_INVALID,
                   "unknown device \"%s\"; use auto, cpu, cuda[:N], vulkan[:N] or opencl[:N]",
                   name);
}

tandem_status td_device_choose(const char *name, td_device_info *out, tandem_error *err)
{
    td_holds holds = {0};
    tandem_status status = td_device_find(name, &holds, out, err);
    td_holds_release(&holds, NULL, 0);
    if (!status && out->backend->find_blas)
        out->backend->find_blas(out);
    return status;
}
