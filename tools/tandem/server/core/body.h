/* JSON as clients write it: with half of a surrogate pair, or an integer beyond 64 bits. */
#ifndef TD_SERVER_CORE_BODY_H
#define TD_SERVER_CORE_BODY_H

#include "common/input.h"
#include "server/core/fault.h"

/* Any JSON value, or NULL with `syntax`, which may be NULL. An escape of a lone surrogate is read
 * as U+FFFD, and a huge integer as a real. */
json_t *srv_json_load(cli_text text, json_error_t *syntax);

/* Rewrites the escapes of lone surrogates in JSON text. Whether there were any. */
bool srv_json_mend(cli_text *text);

/* An object that is within the limits of depth and size; NULL after a fault. */
json_t *srv_body_load(cli_text body, srv_fault *fault);

/* The most memory that it takes to parse a body, render it and tokenize it. */
uint64_t srv_reading_bytes(cli_text body);

#endif
