/* The Jinja language, as `transformers` sets it up for chat templates: an immutable sandbox with
 * trim_blocks, lstrip_blocks, loop controls, the generation tag, raise_exception(), strftime_now()
 * and a tojson that escapes no HTML. docs/chat.md lists what is left out.
 *
 * This is the folder's only header for others. */
#ifndef TD_JINJA_JINJA_H
#define TD_JINJA_JINJA_H

#include <jansson.h>

#include "base/alloc.h"
#include "base/error.h"

#define TD_JINJA_MAX_SOURCE_BYTES ((size_t)1 << 20)

/* Immutable, so any number of threads may render one. */
typedef struct td_jinja td_jinja;

/* Copies `source`. TANDEM_E_FORMAT, with a line and a column, if it does not parse. */
tandem_status td_jinja_parse(const char *source, size_t size, td_jinja **out, tandem_error *err);
void td_jinja_destroy(td_jinja *jinja);

/* Whether an expression names that variable. */
bool td_jinja_mentions(const td_jinja *jinja, const char *name);

typedef struct td_jinja_limits {
    uint64_t steps;      /* a step is a node evaluated, an item visited or 16 bytes scanned */
    uint32_t depth;      /* of nested nodes, calls and values; a level takes up to 1 KiB of stack */
    size_t memory_bytes; /* all that a rendering allocates */
    size_t text_bytes;   /* the output, or any other string */
} td_jinja_limits;

#define TD_JINJA_LIMITS ((td_jinja_limits){100000000, 1000, (size_t)512 << 20, (size_t)64 << 20})

/* Strings among the `foreign` variables are followed through every operation, so that the output
 * can tell the template's own text from theirs. */
typedef struct td_jinja_input {
    const json_t *own, *foreign;  /* objects, or NULL; a name in both is foreign */
    const char *const *own_words; /* NULL, or strings that are never foreign and then a NULL */
    td_jinja_limits limits;
} td_jinja_input;

/* Free both, also after a failure. */
typedef struct td_jinja_output {
    td_bytes text;    /* UTF-8; a NUL follows it */
    td_bytes foreign; /* for each byte of the text, 1 or 0 */
} td_jinja_output;

/*   TANDEM_E_INVALID      the template called raise_exception(); the message has its text
 *   TANDEM_E_FORMAT       an operation failed, as it would in Python
 *   TANDEM_E_UNSUPPORTED  a limit was reached
 * Each message starts with a line and a column. */
tandem_status td_jinja_render(const td_jinja *jinja, const td_jinja_input *input,
                              td_jinja_output *out, tandem_error *err);

#endif
