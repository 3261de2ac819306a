/* From a prompt, or a line of a batch, to a request that can be submitted. */
#ifndef TD_CLI_REQUEST_H
#define TD_CLI_REQUEST_H

#include <jansson.h>

#include "input.h"
#include "run_flags.h"

/* Owns what `params` points to. Free it after a failure too. */
typedef struct cli_request {
    tandem_request_params params;
    const tandem_model *model;
    const cli_options *options;
    json_t *json;
    tandem_tokens tokens;
    int32_t *ids;
    const char **stops;
    tandem_logit_bias *biases;
    tandem_error err; /* after a failure */
} cli_request;

/* Starts from the command line's settings. */
cli_request cli_request_start(const tandem_model *model, const cli_options *options);
bool cli_request_from_prompt(cli_request *request, cli_text prompt);
bool cli_request_from_line(cli_request *request, cli_text line);
void cli_request_free(cli_request *request);

#endif
