/* A discrete GPU with variants that is really the CPU, and misbehaves to order. */
#ifndef TD_TESTS_IMPOSTOR_H
#define TD_TESTS_IMPOSTOR_H

#include "device/device.h"

/* `variant` is the one that a real backend would choose for the op. All memory is mapped. */
typedef struct impostor_state {
    void (*distort)(td_op *op);                         /* may change the op that is really run */
    void (*after)(const td_op *op, td_variant variant); /* may change what the op wrote */
    uint64_t (*time_ns)(const td_op *op, td_variant variant);        /* for the device's clock */
    void (*inspect)(td_device *dev, const td_op *ops, size_t count); /* each new program */
    uint32_t refused;  /* variants that cannot be compiled */
    uint32_t hanging;  /* variants whose work never ends */
    uint32_t blas;     /* the variant that find_blas() adds */
    uint64_t watchdog; /* multiply-adds of MATMULs in a submission, over which the device is lost */
    unsigned opens, blas_searches;
} impostor_state;

extern impostor_state impostor;

/* Also resets `impostor`. Its default is the lowest variant that is not a vendor's. */
td_device_info impostor_info(uint32_t variants);

uint32_t impostor_row_count(const td_op *op);

/* Gives the process an empty cache, which is removed when it ends. */
void impostor_fresh_cache(void);

#endif
