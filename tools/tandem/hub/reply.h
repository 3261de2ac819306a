/* What the downloader reads of an HTTP reply's head. */
#ifndef TD_HUB_REPLY_H
#define TD_HUB_REPLY_H

#include <stddef.h>

#include "hub/message.h"

#define HUB_UNKNOWN UINT64_MAX

/* A number that is absent or malformed is HUB_UNKNOWN, and such a text is empty. */
typedef struct hub_reply {
    uint64_t status, length, retry_after_s;
    uint64_t quota_reset_s; /* until every quota that RateLimit shows as used up is renewed */
    uint64_t range_start, range_total;
    char etag[80]; /* without quotes */

    /* The Hub describes a file in the redirect that leads to it. */
    char linked_etag[80];
    uint64_t linked_size;

    char error_code[40], error_message[240];
} hub_reply;

void hub_reply_reset(hub_reply *reply);

/* Takes the status line, which starts afresh, or a header. `line` need not end with a NUL. */
void hub_reply_read_line(hub_reply *reply, const char *line, size_t length);

/* Whether the same request may succeed later. */
bool hub_reply_is_transient(const hub_reply *reply);

/* How long the server asks to be left alone after this reply; HUB_UNKNOWN if it does not say. */
uint64_t hub_reply_wait_s(const hub_reply *reply);

/* Fills `err` with the cause of a refusal, and its remedy. */
void hub_reply_explain(const hub_reply *reply, bool sent_token, tandem_error *err);

#endif
