/* The chat template that a command uses, and the flag that gives it variables. */
#ifndef TD_COMMON_CHAT_TEMPLATE_H
#define TD_COMMON_CHAT_TEMPLATE_H

#include <jansson.h>

#include "common/flags.h"
#include "tandem/tandem.h"

/* A model that has no template, or a broken one, still takes plain prompts. So the reason is kept
 * until a request needs the template. */
typedef struct cli_template {
    tandem_chat *chat;     /* NULL if there is none */
    tandem_syntax *syntax; /* likewise */
    tandem_error absence;
    const char *variables; /* of --chat-template-kwargs, or NULL */
} cli_template;

/* `flag` is --chat-template's value, or NULL for the model's own. False, after saying why, only if
 * the one that it names cannot be used. */
bool cli_template_open(cli_template *out, const tandem_model *model, const char *flag,
                       const char *variables);
void cli_template_close(cli_template *template);

/* As tandem_chat_render(). It adds the flag's variables to `request`, behind its own. */
bool cli_template_render(const cli_template *template, json_t *request, tandem_prompt *out,
                         tandem_error *err);

/* Whether the request has tools that the template would leave out. */
bool cli_template_drops_tools(const cli_template *template, const json_t *request);

cli_store_fn cli_store_json_object; /* const char *, into argv */

#endif
