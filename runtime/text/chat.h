/* What stands behind the public tandem_chat. */
#ifndef TD_TEXT_CHAT_H
#define TD_TEXT_CHAT_H

#include "jinja/jinja.h"
#include "tandem/chat.h"
#include "text/tokenizer.h"

typedef struct td_chat_template {
    td_jinja *jinja; /* NULL if there is none */
    char *name;
    td_bytes source; /* a NUL follows it */
} td_chat_template;

struct tandem_chat {
    const td_tokenizer *tokenizer; /* may be NULL */
    td_chat_template plain, with_tools;
    json_t *tokens; /* the variables bos_token, eos_token and their like */
};

typedef struct td_chat_text {
    const char *name, *source; /* a NULL source is ChatML */
    size_t size;
} td_chat_text;

/* Without `given`, the checkpoint's own template. With it, the first two may be NULL. */
tandem_status td_chat_create(const td_checkpoint *checkpoint, const td_tokenizer *tokenizer,
                             const td_chat_text *given, tandem_chat **out, tandem_error *err);

/* Renders a small request that Tandem has made up, within tight limits. It changes `request`. Free
 * the output after a failure too. */
tandem_status td_chat_probe(const tandem_chat *chat, json_t *request, td_jinja_output *out,
                            tandem_error *err);
void td_chat_output_free(td_jinja_output *output);

#endif
