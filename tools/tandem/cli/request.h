/* From a prompt, or a line of a batch, to a request that can be submitted. */
#ifndef TD_CLI_REQUEST_H
#define TD_CLI_REQUEST_H

#include <jansson.h>

#include "cli/run_flags.h"
#include "common/chat_template.h"
#include "common/input.h"
#include "common/sampling.h"

/* Owns what `params` points to. Free it after a failure too. */
typedef struct cli_request {
    tandem_request_params params;
    const tandem_model *model;
    const cli_template *template;
    const cli_options *options;
    json_t *json;
    tandem_prompt prompt;
    tandem_reply_rules *rules;
    int32_t *ids;
    cli_sampling_lists lists;
    tandem_error err; /* after a failure */
} cli_request;

/* Starts from the command line's settings. */
cli_request cli_request_start(const tandem_model *model, const cli_template *template,
                              const cli_options *options);
bool cli_request_from_prompt(cli_request *request, cli_text prompt);
bool cli_request_from_json(cli_request *request); /* the plain line of a batch in `json` */
bool cli_request_from_messages(cli_request *request, json_t *messages);
void cli_request_free(cli_request *request);

/* False, with `err`, if there is no chat template to use. */
bool cli_request_can_render(cli_request *request);

/* Whether cli_request_from_json() reads this field. */
bool cli_is_plain_field(const char *key, const json_t *value);

/* Whether the field only labels a request, or has the one value that asks for nothing. */
bool cli_is_label(const char *key, const json_t *value);

/* A shallow copy of an object, without its labels and its nulls. */
json_t *cli_without_labels(json_t *line);

/* Puts the message of --system before messages that start with none. `messages` may be NULL. */
void cli_add_system(const cli_options *options, json_t *messages);

/* Whether prompts are continued as they are: with --raw, or for a model that has no template. */
bool cli_is_raw(const cli_template *template, const cli_options *options);

/* A list of messages that holds that of --system, if any. */
json_t *cli_conversation_start(const cli_options *options);

/* NULL unless the content is UTF-8. */
json_t *cli_message(const char *role, cli_text content);

#endif
