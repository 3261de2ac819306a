/* plan MODEL: lists the devices, and says of each whether the model fits it, without loading it.
 *
 *   cc plan.c $(pkg-config --cflags --libs tandem) -o plan */
#include <inttypes.h>
#include <stdio.h>

#include <tandem/tandem.h>

static void try_device(const tandem_model *model, const tandem_device *device)
{
    tandem_engine_params params = {.size = sizeof(params), .device = device->id};
    tandem_plan *plan;
    tandem_error err;
    printf("%s (%s)\n", device->id, device->name);
    if (tandem_plan_create(model, &params, &plan, &err)) {
        printf("  %s\n", err.message);
        return;
    }
    printf("  %" PRIu32 " tokens of context\n", plan->context);
    for (size_t i = 0; i < plan->device_count; i++) {
        const tandem_plan_device *part = plan->devices[i];
        if (!part->is_idle)
            printf("  %s runs %s, with %" PRIu64 " bytes of weights\n", part->device->id,
                   part->runs, part->weight_bytes);
    }
    tandem_plan_destroy(plan);
}

int main(int argc, char **argv)
{
    tandem_error err = {.message = "usage: plan MODEL"};
    tandem_model *model = NULL;
    tandem_devices *devices;
    if (argc != 2 || tandem_model_open(argv[1], &model, &err) ||
        tandem_devices_list(&devices, &err)) {
        fprintf(stderr, "%s\n", err.message);
        tandem_model_close(model);
        return 1;
    }
    for (size_t b = 0; b < devices->backend_count; b++) {
        const tandem_backend *backend = devices->backends[b];
        if (backend->why_none)
            printf("%s: %s\n", backend->name, backend->why_none);
        for (size_t i = 0; i < backend->device_count; i++)
            try_device(model, backend->devices[i]);
    }
    tandem_devices_free(devices);
    tandem_model_close(model);
    return 0;
}
