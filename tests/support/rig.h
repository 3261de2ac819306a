/* Running single ops on the device that the test's argument names: "scalar" for the CPU's
 * reference kernels, or anything that --device takes. */
#ifndef TD_TESTS_RIG_H
#define TD_TESTS_RIG_H

#include "device/arena.h"
#include "support/test.h"

/* A NaN that fills all memory that an op should neither read nor write. */
#define RIG_POISON 0x7fc17e01U

extern td_device *rig_device;

/* Skips all if there is no such device. */
td_device_info rig_find(int argc, char **argv);

/* Runs the tests with that device as `rig_device`, and returns how many failed. */
int rig_main(int argc, char **argv, const struct CMUnitTest *tests, size_t count);

/* A cmocka teardown: frees the spans. */
int rig_reset(void **state);

/* Device memory with poison before and after it, and in it where `data` is NULL. */
td_span rig_span(const void *data, size_t bytes);
td_rows rig_rows(const float *data, size_t count, uint32_t width);
void rig_write(td_span span, const void *data, size_t bytes);
void *rig_read(td_span span);

/* A step table whose list 1 has `count` records; rig_table_add() appends words and returns where.
 */
void rig_table_begin(uint32_t count, const uint32_t *records, uint32_t words_each);
uint32_t rig_table_add(const void *words, size_t count);
uint32_t *rig_table_record(uint32_t index, uint32_t words_each);

/* Runs the op on that table, and checks the poison around every span. */
void rig_run(td_op op);

/* Every output is checked: those of the rows that `want` covers, and poison everywhere else.
 * `want` has `width` values a row, and NaN where the op must not write. The tolerance is absolute
 * up to a magnitude of 1, and relative above it. */
void rig_expect(const char *name, td_rows rows, const double *want, size_t count, uint32_t width,
                double tolerance);

#endif
