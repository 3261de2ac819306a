/* One parse or one rendering: its memory, its limits and its way out.
 *
 * Everything is allocated from the run and freed with it, so a failure has nothing to clean up: it
 * jumps straight back to jinja_protect(). Any function that takes a run may leave that way. */
#ifndef TD_JINJA_RUN_H
#define TD_JINJA_RUN_H

#include <setjmp.h>

#include "base/arith.h"
#include "jinja/jinja.h"

typedef struct jinja_block jinja_block;

typedef struct jinja_run {
    td_jinja_limits limits;
    uint64_t steps;
    uint32_t depth;

    jinja_block *blocks;
    char *room; /* what is left of the newest small block */
    size_t room_bytes, memory_bytes;

    const char *source;
    uint32_t at; /* the offset in it that a failure names */
    jmp_buf escape;
    tandem_status status;
    tandem_error *err;

    struct jinja_string *out;         /* where statements write */
    struct jinja_scope *spare_scopes; /* closed ones, for use again */
} jinja_run;

/* Calls `work` in the C locale, and returns the status with which it left. */
tandem_status jinja_protect(jinja_run *r, void (*work)(jinja_run *, void *), void *context);
void jinja_blocks_free(jinja_block *blocks);

TD_PRINTF(3) _Noreturn void jinja_stop(jinja_run *r, tandem_status status, const char *format, ...);
#define jinja_fail(r, ...) jinja_stop((r), TANDEM_E_FORMAT, __VA_ARGS__)

/* Zeroed. */
__attribute__((returns_nonnull)) void *jinja_alloc(jinja_run *r, size_t bytes);
#define JINJA_NEW(r, type) ((type *)jinja_alloc((r), sizeof(type)))

void jinja_spend(jinja_run *r, uint64_t steps);
void jinja_spend_bytes(jinja_run *r, size_t bytes);

/* Every recursion passes between these. Entering costs a step. */
void jinja_enter(jinja_run *r);
void jinja_leave(jinja_run *r);

#endif
