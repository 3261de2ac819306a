/* hf:OWNER/NAME[@REVISION][:QUANT], and the names from a server that become paths. */
#ifndef TD_HUB_NAME_H
#define TD_HUB_NAME_H

#include <stddef.h>

#include "hub/message.h"

#define HUB_MAX_FILE_NAME 1000
#define HUB_SHA1_DIGITS 40
#define HUB_SHA256_DIGITS 64

typedef struct hub_name {
    char owner[97], model[97];
    char revision[201]; /* "main" unless one is given */
    char quant[256];    /* may be empty */
} hub_name;

/* Whether a MODEL operand starts with "hf:". */
bool hub_is_name(const char *text);
bool hub_name_parse(const char *text, hub_name *out, tandem_error *err);

/* Whether `text` is exactly that many lower-case hexadecimal digits. */
bool hub_is_hash(const char *text, size_t digits);

/* Whether `path` names something inside whichever folder it is put under, and is fit to print. */
bool hub_is_safe_path(const char *path);

#endif
