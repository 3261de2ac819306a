/* The items of a response's "output", and the events of a stream.
 *
 * One item is open at a time, and the next closes it. A stream has these events for each:
 *
 *     output_item.added  content_part.added?  X.delta*  X.done  content_part.done? output_item.done
 *
 * X depends on the item's type, and only messages and reasoning have a part. */
#ifndef TD_SERVER_RESPONSES_OUTPUT_H
#define TD_SERVER_RESPONSES_OUTPUT_H

#include "server/core/protocol.h"
#include "server/responses/custom.h"
#include "server/responses/read.h"

/* Its owner sets the first five, and `items` to an empty list. */
typedef struct srv_output {
    const srv_response_options *options;
    const tandem_model *model;
    srv_record_id id;
    bool is_streamed;
    json_t *items; /* those that are done */

    json_int_t sequence; /* of the next event */
    bool has_answer;     /* a message or a call */

    const struct srv_item_kind *kind; /* of the open item; NULL if there is none */
    json_t *item;
    cli_text text;
    srv_custom_input custom;
    json_t *scores; /* of a message's tokens, if they are wanted */
    size_t sent_bytes, sent_scores;
} srv_output;

void srv_output_add(srv_output *output, const srv_event *event, cli_text *out);
void srv_output_free(srv_output *output);

#endif
