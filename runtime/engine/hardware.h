/* What stands behind the public tandem_hardware: the devices and the memory that engines and
 * embedders share. Any thread may call.
 *
 * Memory is kept in *accounts*, one for the host and one for each GPU. A model's *need* is the
 * least with which it works well. Its *allotment* is the most that it may plan with, which depends
 * on the needs of the models that are expected and not on which are loaded, so a model gets the
 * same placement and context at every load. Its *grant* is what it has planned, and holds. */
#ifndef TD_ENGINE_HARDWARE_H
#define TD_ENGINE_HARDWARE_H

#include "placement/budget.h"
#include "tandem/hardware.h"

#define TD_ACCOUNTS 16U

typedef struct td_grant {
    tandem_hardware *hardware; /* NULL if it holds nothing */
    uint64_t bytes[TD_ACCOUNTS];
} td_grant;

/* By site. `bytes` of a room is what a model could have alone, and `used` what it asks for. */
typedef struct td_demand {
    const td_device_list *devices;
    td_room rooms[TD_MAX_SITES];
} td_demand;

/* Gives parameters that name a hardware its threads and budgets. */
tandem_status td_hardware_adopt(tandem_engine_params *params, tandem_error *err);

/* td_device_open(), but on what is shared unless `hardware` is NULL. */
tandem_status td_hardware_open(tandem_hardware *hardware, const td_device_info *info,
                               td_device **out, tandem_error *err);

/* What the device would have free if none of the hardware's models were loaded, given what it has
 * free now. `hardware` may be NULL. */
uint64_t td_hardware_capacity(tandem_hardware *hardware, const td_device_info *info,
                              uint64_t free_bytes);

/* The first GPU that a model was expected or loaded on. False if there is none, or with NULL. */
bool td_hardware_gpu(tandem_hardware *hardware, td_device_id *out);

/* Records a model's need, in place of any earlier one. `model` is only compared. A model that
 * `grows` has pools, which can use more. */
tandem_status td_hardware_expect(tandem_hardware *hardware, const void *model,
                                 const td_demand *need, bool grows, tandem_error *err);

/* Cuts the rooms of the need of a model that grows down to its allotment. */
void td_hardware_allot(tandem_hardware *hardware, const void *model, td_demand *need);

/* Cuts the rooms down to what has not been granted to others. */
void td_hardware_leftover(tandem_hardware *hardware, td_demand *demand);

/* Takes what is asked for, after having others make room if need be. `resident_bytes` of the host's
 * are written at once, and so must really be free. */
tandem_status td_hardware_grant(tandem_hardware *hardware, const td_demand *demand,
                                uint64_t resident_bytes, td_grant *out, tandem_error *err);

/* Call it once the memory has been freed. Takes an empty grant. */
void td_grant_release(td_grant *grant);

#endif
