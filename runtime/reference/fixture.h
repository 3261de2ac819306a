/* Running ops on a device beside an *image* of its memory on the host. A scene fills the image;
 * a step uploads it, runs the program, and judges every word that comes back (judge.h).
 *
 * A fixture owns all that is made through it. Any call may end the trial, by a jump to
 * td_fixture_try(), so scenes neither check results nor clean up. */
#ifndef TD_REFERENCE_FIXTURE_H
#define TD_REFERENCE_FIXTURE_H

#include <setjmp.h>

#include "base/alloc.h"
#include "device/device.h"

/* Fills all memory that an op should neither read nor write: a NaN as f32, f16 and bf16. */
#define TD_POISON 0x7fc17fc1U

/* A scene's lists are numbered from 1 to this; list 0 is poison. */
#define TD_FIXTURE_LISTS 4U

typedef enum td_verdict {
    TD_VERDICT_RIGHT,
    TD_VERDICT_WRONG,   /* the device computed something else */
    TD_VERDICT_ERROR,   /* a call failed */
    TD_VERDICT_SKIPPED, /* the scene does not apply to the device */
} td_verdict;

typedef struct td_outcome {
    td_verdict verdict;
    double worst;     /* the largest error seen, as a share of its tolerance */
    tandem_error why; /* unless it is right */
} td_outcome;

typedef struct td_fixture {
    td_device *dev;
    uint64_t random;
    td_outcome *outcome;
    jmp_buf end;

    td_bytes owned, blocks, regions, programs;
    size_t packs[TD_MEMORY_READBACK + 1]; /* by kind: 1 + the block that takes new spans, or 0 */
    td_bytes words;                       /* of the step table */
    td_span table;
    td_buffer *upload, *readback;
} td_fixture;

typedef void td_scene_fn(td_fixture *fixture, const void *scene);

/* `dev` may be NULL for a scene that makes no span. */
void td_fixture_try(td_device *dev, uint64_t seed, td_scene_fn *play, const void *scene,
                    td_outcome *outcome);

TD_PRINTF(3)
_Noreturn void td_fixture_end(td_fixture *fixture, td_verdict verdict, const char *format, ...);

/* Ends the trial if a call failed that was given `&fixture->outcome->why` as its error. */
void td_fixture_must(td_fixture *fixture, tandem_status status);

/* Has `release` called when the trial ends, the latest first; or at once, if memory runs out. */
void td_fixture_own(td_fixture *fixture, void *object, void (*release)(void *object));

/* Zeroed host memory. */
void *td_fixture_alloc(td_fixture *fixture, size_t count, size_t size);

uint32_t td_fixture_below(td_fixture *fixture, uint32_t bound);
float td_fixture_uniform(td_fixture *fixture, float magnitude); /* of either sign */
uint32_t *td_fixture_shuffle(td_fixture *fixture,
                             uint32_t count); /* 0 to count - 1, in any order */

/* Poison, in a buffer of its own between guards. `name` is for messages. */
td_span td_fixture_span(td_fixture *fixture, const char *name, td_memory kind, uint64_t bytes);

/* The same, for an op to leave anything in. Unwritten readback memory is as free. */
td_span td_fixture_scratch(td_fixture *fixture, uint64_t bytes);

/* Lays the next `bytes` of spans of a kind side by side in one buffer, as an arena does. */
void td_fixture_pack(td_fixture *fixture, td_memory kind, uint64_t bytes);

/* Rows of poison. Unless they are packed, their stride leaves a gap. */
td_rows td_fixture_rows(td_fixture *fixture, const char *name, td_memory kind, uint32_t count,
                        uint32_t width);

/* Makes the first `width` values of the first `count` rows random. */
void td_fixture_fill(td_fixture *fixture, td_rows rows, uint32_t count, uint32_t width,
                     float magnitude);
td_span td_fixture_vector(td_fixture *fixture, const char *name, td_memory kind, uint32_t count,
                          float magnitude);

/* What a span should hold, which a scene may change between steps; and what the last step left. */
void *td_fixture_image(td_fixture *fixture, td_span span);
const void *td_fixture_result(td_fixture *fixture, td_span span);

/* In the image. */
static inline float *td_fixture_row(td_fixture *fixture, td_rows rows, size_t row)
{
    return (float *)td_fixture_image(fixture, rows.span) + row * rows.stride;
}

/* Appends words to the step table, and says where. */
uint32_t td_fixture_words(td_fixture *fixture, const void *words, size_t count);

/* Sets a list. Without `records` they are "at" word 0. */
void td_fixture_list(td_fixture *fixture, uint32_t list, const uint32_t *records, uint32_t count,
                     uint32_t words_each);

/* Ops without a table get the fixture's, which may still double in size, and by default list 1. */
td_program *td_fixture_program(td_fixture *fixture, td_op *ops, size_t count);

/* Has a program that was made otherwise destroyed when the trial ends. */
void td_fixture_own_program(td_fixture *fixture, td_program *program);

/* True if the device has a variant isolated, and left all of the latest program to
 * other kernels. */
bool td_fixture_misses_variant(const td_fixture *fixture);
#define TD_MISSES_VARIANT "the variant does not take this"

/* The parts of a step. The copies go on the transfer queue, so every step crosses between the
 * queues twice. Only the download waits. */
td_ticket td_fixture_upload(td_fixture *fixture);
void td_fixture_download(td_fixture *fixture, td_ticket after);
void td_fixture_compare(td_fixture *fixture); /* the result must equal the image, bit for bit */

#endif
