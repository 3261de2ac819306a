#include "engine/devices.h"

#include "base/alloc.h"
#include "engine/backends.h"

typedef struct shown_backend {
    tandem_backend shown;
    td_listing listing;
    td_shown_device devices[TD_MAX_DEVICES];
    const tandem_device *pointers[TD_MAX_DEVICES];
} shown_backend;

typedef struct shown_devices {
    tandem_devices shown; /* first, so that it has the allocation's address */
    td_device_id automatic;
    shown_backend backends[TD_BACKENDS];
    const tandem_backend *pointers[TD_BACKENDS];
} shown_devices;

const tandem_device *td_show_device(const td_device_info *info, td_shown_device *storage)
{
    static const tandem_device_kind kinds[] = {
        [TD_DEVICE_CPU] = TANDEM_DEVICE_CPU,
        [TD_DEVICE_SOFTWARE] = TANDEM_DEVICE_SOFTWARE,
        [TD_DEVICE_INTEGRATED] = TANDEM_DEVICE_INTEGRATED,
        [TD_DEVICE_DISCRETE] = TANDEM_DEVICE_DISCRETE,
    };
    storage->id = td_device_id_of(info);
    storage->info = *info;
    storage->shown = (tandem_device){.id = storage->id.text,
                                     .name = storage->info.name,
                                     .driver = storage->info.driver,
                                     .kind = kinds[info->kind],
                                     .free_bytes = info->free_bytes};
    return &storage->shown;
}

static const tandem_backend *show_backend(size_t index, td_holds *holds, shown_backend *storage)
{
    const td_listing *listing = &storage->listing;
    td_backend_list(index, holds, &storage->listing);
    for (size_t i = 0; i < listing->count; i++)
        storage->pointers[i] = td_show_device(&listing->devices[i], &storage->devices[i]);
    storage->shown =
        (tandem_backend){.name = listing->backend,
                         .devices = storage->pointers,
                         .device_count = listing->count,
                         .why_none = listing->count ? NULL : listing->why_none.message};
    return &storage->shown;
}

tandem_status tandem_devices_list(tandem_devices **out, tandem_error *err)
{
    *out = NULL;
    shown_devices *all = td_zalloc(sizeof(*all));
    if (!all)
        return td_fail_no_memory(err);
    td_holds holds = {0};
    for (size_t i = 0; i < TD_BACKENDS; i++)
        all->pointers[i] = show_backend(i, &holds, &all->backends[i]);
    td_device_info automatic;
    td_device_find("auto", &holds, &automatic, NULL); /* there is always the CPU */
    td_holds_release(&holds, NULL, 0);
    all->automatic = td_device_id_of(&automatic);
    all->shown = (tandem_devices){
        .backends = all->pointers, .backend_count = TD_BACKENDS, .automatic = all->automatic.text};
    *out = &all->shown;
    return TANDEM_OK;
}

void tandem_devices_free(tandem_devices *devices)
{
    td_free(devices);
}
