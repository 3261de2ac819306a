#include "server/responses/records.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "common/sampling.h"
#include "server/core/values.h"
#include "server/responses/responses.h"

#define RESPONSE_PREFIX "resp_"
#define WORD_DIGITS 16U
#define RECORD_DIGITS 32U
#define INDEX_DIGITS 8U

/* The texts of a record. */
enum {
    RESPONSE,
    CONVERSATION,
    FIRST_ITEM
};

srv_record_id srv_record_id_create(const srv_client *client)
{
    return (srv_record_id){{cli_random(), cli_random()}, client->key_number};
}

json_t *srv_response_id(srv_record_id id)
{
    return json_sprintf(RESPONSE_PREFIX "%016" PRIx64 "%016" PRIx64, id.bits[0], id.bits[1]);
}

json_t *srv_item_id(srv_record_id id, const char *prefix, size_t index)
{
    return json_sprintf("%s_%016" PRIx64 "%016" PRIx64 "%08zx", prefix, id.bits[0], id.bits[1],
                        index);
}

/* What follows the prefix, if that is just so many digits; or NULL. */
static const char *digits_of(const char *id, size_t count)
{
    const char *mark = strchr(id, '_');
    if (!mark || strspn(mark + 1, "0123456789abcdef") != count || mark[1 + count])
        return NULL;
    return mark + 1;
}

static srv_record_id record_of(const srv_client *client, const char *digits)
{
    srv_record_id id = {.key_number = client->key_number};
    for (size_t i = 0; i < 2; i++) {
        char word[WORD_DIGITS + 1] = "";
        memcpy(word, digits + i * WORD_DIGITS, WORD_DIGITS);
        id.bits[i] = strtoull(word, NULL, 16);
    }
    return id;
}

void srv_record_put(const srv_client *client, srv_record_id id, cli_text response, cli_text inputs,
                    const json_t *output)
{
    size_t count = FIRST_ITEM + json_array_size(output);
    cli_text *texts = cli_calloc(count, sizeof(cli_text)), *conversation = &texts[CONVERSATION];
    texts[RESPONSE] = response;
    srv_print(conversation, "[");
    cli_text_append(conversation, inputs.data, inputs.size);
    for (size_t i = FIRST_ITEM; i < count; i++) {
        srv_write_json(&texts[i], json_incref(json_array_get(output, i - FIRST_ITEM)));
        srv_print(conversation, "%s%s", conversation->size > 1 ? "," : "", texts[i].data);
    }
    srv_print(conversation, "]");
    srv_store_put(client->store, id, texts, count);
    for (size_t i = CONVERSATION; i < count; i++)
        free(texts[i].data);
    free(texts);
}

static bool get(const srv_client *client, const char *response_id, size_t index, cli_text *out)
{
    const char *digits = digits_of(response_id, RECORD_DIGITS);
    return digits && srv_store_get(client->store, record_of(client, digits), index, out);
}

bool srv_record_conversation(const srv_client *client, const char *response_id, cli_text *out)
{
    return get(client, response_id, CONVERSATION, out);
}

bool srv_record_item(const srv_client *client, const char *item_id, cli_text *out)
{
    const char *digits = digits_of(item_id, RECORD_DIGITS + INDEX_DIGITS);
    return digits && srv_store_get(client->store, record_of(client, digits),
                                   FIRST_ITEM + strtoul(digits + RECORD_DIGITS, NULL, 16), out);
}

static void refuse_id(srv_fault *fault)
{
    srv_fail(fault, 404, "not_found",
             "no response with that id is stored; the server keeps the latest ones, in memory");
}

void srv_responses_get(const srv_client *client, const char *id, cli_text *out, srv_fault *fault)
{
    if (!get(client, id, RESPONSE, out))
        refuse_id(fault);
}

void srv_responses_delete(const srv_client *client, const char *id, cli_text *out, srv_fault *fault)
{
    const char *digits = digits_of(id, RECORD_DIGITS);
    if (!digits || !srv_store_delete(client->store, record_of(client, digits))) {
        refuse_id(fault);
        return;
    }
    srv_write_json(out, srv_pack("{sosssb}", "id", srv_response_id(record_of(client, digits)),
                                 "object", "response", "deleted", true));
}
