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

bool td_backend_list(size_t index, td_listing *out)
{
    if (index >= TD_COUNT(backends))
        return false;
    *out = (td_listing){.backend = backends[index].name};
    if (backends[index].backend)
        out->count = backends[index].backend->list(out->devices, TD_MAX_DEVICES, &out->why_none);
    else
        td_error_set(&out->why_none, TANDEM_E_UNSUPPORTED, "%s", backends[index].why_missing);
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

static td_device_info choose_automatically(void)
{
    td_listing listing;
    for (size_t i = 1; td_backend_list(i, &listing); i++) {
        if (listing.count && td_listing_best(&listing)->kind == TD_DEVICE_DISCRETE)
            return *td_listing_best(&listing);
    }
    return td_cpu_info();
}

/* `number` is the text after the colon, or NULL. */
static tandem_status choose_in(size_t backend, const char *number, td_device_info *out,
                               tandem_error *err)
{
    td_listing listing;
    td_backend_list(backend, &listing);
    if (listing.count == 0)
        return td_fail(err, TANDEM_E_DEVICE, "no %s device: %s; or use " TD_PARAM(device) " = cpu",
                       listing.backend, listing.why_none.message);
    unsigned long index = number ? strtoul(number, NULL, 10) : 0;
    if (index >= listing.count)
        return td_fail(err, TANDEM_E_DEVICE,
                       "there is no %s:%s; `tandem devices` lists those there are", listing.backend,
                       number);
    *out = number ? listing.devices[index] : *td_listing_best(&listing);
    return TANDEM_OK;
}

tandem_status td_device_choose(const char *name, td_device_info *out, tandem_error *err)
{
    if (!name || strcmp(name, "auto") == 0) {
        *out = choose_automatically();
        return TANDEM_OK;
    }
    size_t length = strcspn(name, ":");
    const char *number = name[length] ? name + length + 1 : NULL;
    bool is_well_formed = !number || (*number && !number[strspn(number, "0123456789")]);
    for (size_t i = 0; is_well_formed && i < TD_COUNT(backends); i++) {
        if (strlen(backends[i].name) == length && strncmp(name, backends[i].name, length) == 0)
            return choose_in(i, number, out, err);
    }
    return td_fail(err, TANDEM_E_INVALID,
                   "unknown device \"%s\"; use auto, cpu, cuda[:N], vulkan[:N] or opencl[:N]",
                   name);
}
