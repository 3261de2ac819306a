/* A request's body, and tables that say what each of its fields may be. */
#ifndef TD_SERVER_CORE_FIELDS_H
#define TD_SERVER_CORE_FIELDS_H

#include "common/input.h"
#include "server/core/fault.h"

enum {
    SRV_UNSUPPORTED = 0,
    SRV_TEXT = 1,
    SRV_WHOLE = 2,
    SRV_NUMBER = 4,
    SRV_FLAG = 8,
    SRV_LIST = 16,
    SRV_OBJECT = 32,
    SRV_REQUIRED = 64,
};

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

/* A JSON object that fits the table; NULL after a fault. A field that is null is left out. */
json_t *srv_parse(cli_text body, const srv_field *table, srv_fault *fault);

/* The most memory that it takes to parse a body, render it and tokenize it. */
uint64_t srv_reading_bytes(cli_text body);

#endif
