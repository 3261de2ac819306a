/* A request's output, gathered from its events and printed as one line of JSON. */
#ifndef TD_COMMON_RESULT_H
#define TD_COMMON_RESULT_H

#include <jansson.h>

#include "common/input.h"
#include "tandem/tandem.h"

/* Zero is a result with nothing in it yet. */
typedef struct cli_result {
    tandem_request_id id; /* while it is with the engine */
    cli_text text;
    json_t *tokens, *logprobs;
    const char *finish_reason; /* one of these two is set once it has ended */
    char *error;
} cli_result;

void cli_result_add(cli_result *result, const tandem_event *event);
void cli_result_fail(cli_result *result, const char *message);
json_t *cli_result_json(const cli_result *result); /* of one that has ended */
void cli_result_print(const cli_result *result, size_t index);
void cli_result_free(cli_result *result);

/* Prints a value on one line, and releases it. */
void cli_print_json(json_t *value, FILE *to);

/* A JSON string of any text: if it is not UTF-8, its bytes beyond ASCII become '?'. */
json_t *cli_json_text(const char *text);

#endif
