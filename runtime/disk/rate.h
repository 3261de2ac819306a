/* Whether reading pages is faster than computing them.
 *
 * The disk's rate is what the latest reads have shown, checks and copies included. Until there have
 * been enough to tell, the answer is to read. After many refusals the rate is forgotten, so a disk
 * that was slow for a while is tried again. */
#ifndef TD_DISK_RATE_H
#define TD_DISK_RATE_H

#include <stdbool.h>
#include <stdint.h>

/* Zero knows nothing. */
typedef struct td_read_rate {
    double bytes, ns;
    uint32_t refusals; /* since the latest read */
} td_read_rate;

void td_rate_observe(td_read_rate *rate, uint64_t bytes, uint64_t ns);

/* `compute_ns` is 0 if it is not known. `wait_ns` is what reading would cost others besides. */
bool td_rate_chooses_to_read(td_read_rate *rate, uint64_t bytes, double wait_ns, double compute_ns);

/* Whether reading could pay even on a fast disk, and so whether writing can. */
bool td_rate_could_pay(uint64_t bytes, double compute_ns);

#endif
