#include "common/result.h"

#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "common/wording.h"

static void append(json_t **list, json_t *item)
{
    if (!*list)
        *list = json_array();
    if (json_array_append_new(*list, item) != 0)
        cli_out_of_memory();
}

void cli_result_add(cli_result *result, const tandem_event *event)
{
    cli_text_append(&result->text, event->text, event->text_len);
    if (event->token >= 0)
        append(&result->tokens, json_integer(event->token));

    json_t *best = NULL;
    for (uint32_t i = 0; i < event->logprob_count; i++)
        append(&best,
               json_pack("[if]", event->logprobs[i].token, (double)event->logprobs[i].logprob));
    if (best)
        append(&result->logprobs, best);

    if (event->finish == TANDEM_FINISH_STOP || event->finish == TANDEM_FINISH_LENGTH)
        result->finish_reason = event->finish == TANDEM_FINISH_STOP ? "stop" : "length";
    else if (event->finish != TANDEM_FINISH_NONE)
        cli_result_fail(result, event->error ? event->error->message : "cancelled");
}

void cli_result_fail(cli_result *result, const char *message)
{
    result->error = strdup(message);
    if (!result->error)
        cli_out_of_memory();
    cli_name_flags(result->error);
}

json_t *cli_json_text(const char *text)
{
    json_t *value = json_string(text);
    if (value)
        return value;
    cli_text copy = {0};
    cli_text_append(&copy, text, strlen(text));
    for (char *c = copy.data; *c; c++)
        *c = (char)((unsigned char)*c < 0x80 ? *c : '?');
    value = json_string(copy.data);
    free(copy.data);
    return value;
}

void cli_print_json(json_t *value, FILE *to)
{
    char *text = json_dumps(value, JSON_REAL_PRECISION(7));
    if (!text)
        cli_out_of_memory();
    fprintf(to, "%s\n", text);
    free(text);
    json_decref(value);
}

json_t *cli_result_json(const cli_result *result)
{
    json_t *json = result->error
                       ? json_pack("{so}", "error", cli_json_text(result->error))
                       : json_pack("{ss%sOsssO*}", "text", result->text.data, result->text.size,
                                   "tokens", result->tokens, "finish_reason", result->finish_reason,
                                   "logprobs", result->logprobs);
    if (!json)
        cli_out_of_memory();
    return json;
}

void cli_result_print(const cli_result *result, size_t index)
{
    json_t *line = json_pack("{sI}", "index", (json_int_t)index), *rest = cli_result_json(result);
    if (json_object_update(line, rest) != 0)
        cli_out_of_memory();
    json_decref(rest);
    cli_print_json(line, stdout);
}

void cli_result_free(cli_result *result)
{
    free(result->text.data);
    free(result->error);
    json_decref(result->tokens);
    json_decref(result->logprobs);
    *result = (cli_result){0};
}
