/* From the bytes of a request's tokens to the texts of its events.
 *
 * With reply rules, the bytes are made whole characters, the reader splits those, and only the
 * answer is searched for stop texts. Without, all is answer. */
#ifndef TD_ENGINE_DELIVERY_H
#define TD_ENGINE_DELIVERY_H

#include "reply/reader.h"
#include "text/stream.h"

/* Zero may be destroyed. */
typedef struct td_delivery {
    tandem_reply_rules *rules; /* may be NULL */
    td_stream characters;
    td_reader reader;
    td_reading reading;
    td_stream answer;
    bool ignores_stops; /* the owner may set it for any push */

    uint32_t reasoning_tokens, reasoning_budget;
    size_t forced; /* tokens so far of the close that the budget has forced */
} td_delivery;

/* `longest_piece` is in bytes, of a token. False if memory runs out; destroy it all the same. */
bool td_delivery_init(td_delivery *delivery, const tandem_request_params *params,
                      size_t longest_piece);
void td_delivery_destroy(td_delivery *delivery);

/* Whether the host must choose the tokens, so that it can close the reasoning. */
bool td_delivery_forces_tokens(const td_delivery *delivery);

/* The token that must come next, or -1. */
int32_t td_delivery_take_forced(td_delivery *delivery);

/* Whether it is a control token that must be pushed with its spelling. */
bool td_delivery_reads_control(const td_delivery *delivery, int32_t token);

/* Adds a token's bytes. `may_end` says whether any grammar lets the reply end, both before and
 * after them. False if memory runs out. */
bool td_delivery_push(td_delivery *delivery, const char *bytes, size_t length, bool may_end,
                      td_reply_end end);

/* Whether the last push has met a stop text, or a call that may not be made. */
bool td_delivery_has_ended(const td_delivery *delivery);

/* Sets what the last push gave. It stays valid until the next. */
void td_delivery_describe(const td_delivery *delivery, tandem_event *event);

#endif
