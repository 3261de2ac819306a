/* Tables that say what each field of a request's body may be. */
#ifndef TD_SERVER_CORE_FIELDS_H
#define TD_SERVER_CORE_FIELDS_H

#include "common/input.h"
#include "server/core/fault.h"
#include "server/core/names.h"

enum {
    SRV_UNSUPPORTED = 0,
    SRV_TEXT = 1,
    SRV_WHOLE = 2,
    SRV_NUMBER = 4,
    SRV_FLAG = 8,
    SRV_LIST = 16,
    SRV_OBJECT = 32,
    SRV_ANY = 63,

    SRV_REQUIRED = 64,
    SRV_IDLE = 128, /* it does not change the answer, and is removed */

    /* It cannot be honoured, and is removed if it asks for nothing: if it is from `min` to `max`,
     * where true is 1, and a text, a list or an object is its length. */
    SRV_NEUTRAL = 256,
};

#define SRV_NEEDED_TEXT (SRV_TEXT | SRV_REQUIRED)
#define SRV_NEEDED_OBJECT (SRV_OBJECT | SRV_REQUIRED)
#define SRV_HARMLESS (SRV_ANY | SRV_IDLE)
#define SRV_MOST 4294967295.0

/* A table of these ends with one that has no name. Its `rest` may lead to another table. */
typedef struct srv_field {
    const char *name;
    unsigned kinds;
    double min, max;              /* of a number, or a list's length; both 0: any */
    const char *choices;          /* of a text, with ", " between them */
    const struct srv_field *rest; /* of an object, or the objects in a list */
} srv_field;

/* As a table's `rest`: other fields are let through. */
extern const srv_field srv_any_field[];

/* The name's row, or else the end of the last table. */
const srv_field *srv_field_find(const srv_field *row, const char *name);

/* Whether the value, which the body has at `path`, is an object that fits the table. Fields that
 * are null are removed. So are those that the table lacks, which are added to `unknown`; but one
 * that looks like a misspelling is a fault. */
bool srv_check(json_t *object, const char *path, const srv_field *table, srv_names *unknown,
               srv_fault *fault);

/* The same for a whole body. NULL after a fault. */
json_t *srv_parse(cli_text body, const srv_field *table, srv_names *unknown, srv_fault *fault);

#endif
