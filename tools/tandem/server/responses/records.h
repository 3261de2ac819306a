/* Responses in the store, and their ids.
 *
 * A response's id is "resp_" and the 32 digits of its record's. An item's id has the same digits
 * and then its index, so either leads to the record without a search. A record has the whole
 * conversation, so it needs no other and any may be dropped. */
#ifndef TD_SERVER_RESPONSES_RECORDS_H
#define TD_SERVER_RESPONSES_RECORDS_H

#include "server/core/client.h"

srv_record_id srv_record_id_create(const srv_client *client);
json_t *srv_response_id(srv_record_id id);
json_t *srv_item_id(srv_record_id id, const char *prefix, size_t index);

/* `inputs` are the JSON of the items that led to the response, with commas between them. */
void srv_record_put(const srv_client *client, srv_record_id id, cli_text response, cli_text inputs,
                    const json_t *output);

/* These append JSON, or give false. The first is a list of a response's input and output. */
bool srv_record_conversation(const srv_client *client, const char *response_id, cli_text *out);
bool srv_record_item(const srv_client *client, const char *item_id, cli_text *out);

#endif
