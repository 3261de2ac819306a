#include "jinja/run.h"

#include <locale.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>

/* Under AddressSanitizer each allocation is a block of its own, so that overruns are seen. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define HAS_ASAN
#endif
#endif
#if defined(HAS_ASAN) || defined(__SANITIZE_ADDRESS__)
#define BLOCK_BYTES ((size_t)8)
#else
#define BLOCK_BYTES ((size_t)64 << 10)
#endif

struct jinja_block {
    jinja_block *next;
    alignas(8) char bytes[];
};

static void attempt(jinja_run *r, void (*work)(jinja_run *, void *), void *context)
{
    if (setjmp(r->escape) == 0)
        work(r, context);
}

tandem_status jinja_protect(jinja_run *r, void (*work)(jinja_run *, void *), void *context)
{
    /* The embedding program's locale must not reach numbers and dates. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return td_fail_no_memory(r->err);
    locale_t before = uselocale(plain);
    attempt(r, work, context);
    uselocale(before);
    freelocale(plain);
    return r->status;
}

void jinja_blocks_free(jinja_block *blocks)
{
    for (jinja_block *next; blocks; blocks = next) {
        next = blocks->next;
        td_free(blocks);
    }
}

_Noreturn void jinja_stop(jinja_run *r, tandem_status status, const char *format, ...)
{
    char text[sizeof(r->err->message)];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);

    unsigned line = 1, column = 1;
    for (uint32_t i = 0; i < r->at; i++) {
        line += r->source[i] == '\n';
        column = r->source[i] == '\n' ? 1 : column + ((r->source[i] & 0xc0) != 0x80);
    }
    r->status = td_fail(r->err, status, "line %u, column %u: %s", line, column, text);
    longjmp(r->escape, 1);
}

static char *add_block(jinja_run *r, size_t bytes)
{
    if (bytes > r->limits.memory_bytes - r->memory_bytes)
        jinja_stop(r, TANDEM_E_UNSUPPORTED,
                   "the template needs more than its limit of %s of memory",
                   td_size(r->limits.memory_bytes).text);
    jinja_block *block = td_zalloc(sizeof(*block) + bytes);
    if (!block)
        jinja_stop(r, TANDEM_E_NO_MEMORY, "out of host memory");
    block->next = r->blocks;
    r->blocks = block;
    r->memory_bytes += bytes;
    return block->bytes;
}

void *jinja_alloc(jinja_run *r, size_t bytes)
{
    if (bytes > BLOCK_BYTES / 8 || bytes == 0)
        return add_block(r, TD_MAX(bytes, 1));
    bytes = TD_ROUND_UP(bytes, 8);
    if (bytes > r->room_bytes) {
        r->room = add_block(r, BLOCK_BYTES);
        r->room_bytes = BLOCK_BYTES;
    }
    r->room += bytes;
    r->room_bytes -= bytes;
    return r->room - bytes;
}

void jinja_spend(jinja_run *r, uint64_t steps)
{
    r->steps += steps;
    if (r->steps > r->limits.steps)
        jinja_stop(r, TANDEM_E_UNSUPPORTED,
                   "the template takes more than its limit of %" PRIu64 " steps", r->limits.steps);
}

void jinja_spend_bytes(jinja_run *r, size_t bytes)
{
    jinja_spend(r, 1 + bytes / 16);
}

void jinja_enter(jinja_run *r)
{
    jinja_spend(r, 1);
    if (++r->depth > r->limits.depth)
        jinja_stop(r, TANDEM_E_UNSUPPORTED,
                   "the template or its data nests deeper than the limit of %u levels",
                   r->limits.depth);
}

void jinja_leave(jinja_run *r)
{
    r->depth--;
}
