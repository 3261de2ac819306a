/* Keeping a card's primary context. The driver takes a large part of a second to create one, and
 * destroys it with its last reference; and free memory cannot be read without one. */
#include "cuda/internal.h"
#include "os/host.h"

typedef struct hold {
    td_cu cu;
    CUdevice card;
    CUcontext context;
} hold;

/* A Jetson or a DGX Spark has only the host's RAM. Its driver counts the page cache as used, which
 * the model's own file fills, though the kernel gives that up on demand. */
static tandem_status read_free_memory(const hold *h, td_device_info *info, tandem_error *err)
{
    size_t free_bytes, total_bytes;
    CUcontext ours;
    TD_TRY(TD_CU_CALL(&h->cu, err, CtxPushCurrent, h->context));
    tandem_status status = TD_CU_CALL(&h->cu, err, MemGetInfo, &free_bytes, &total_bytes);
    h->cu.CtxPopCurrent(&ours);
    if (status)
        return status;
    info->free_bytes = free_bytes;
    if (info->kind == TD_DEVICE_INTEGRATED)
        info->free_bytes = TD_MIN(td_host_ram_free("").free_bytes, total_bytes);
    return TANDEM_OK;
}

static tandem_status retain(hold *h, td_device_info *info, tandem_error *err)
{
    td_cu_adapter adapter;
    CUcontext context;
    TD_TRY(td_cu_load(&h->cu, err));
    TD_TRY(td_cu_find_adapter(&h->cu, info->index, &adapter, err));
    TD_TRY(TD_CU_CALL(&h->cu, err, DevicePrimaryCtxRetain, &context, adapter.handle));
    h->card = adapter.handle;
    h->context = context;
    return read_free_memory(h, info, err);
}

tandem_status td_cu_hold(td_device_info *info, void **out, tandem_error *err)
{
    hold *h = td_zalloc(sizeof(*h));
    if (!h)
        return td_fail_no_memory(err);
    tandem_status status = retain(h, info, err);
    if (status)
        td_cu_let_go(h);
    else
        *out = h;
    return status;
}

void td_cu_let_go(void *held)
{
    hold *h = held;
    if (h->context)
        h->cu.DevicePrimaryCtxRelease(h->card);
    td_cu_unload(&h->cu);
    td_free(h);
}
