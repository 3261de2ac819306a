/* From a chat request to a prompt, through a Jinja template. See docs/chat.md. */
#ifndef TANDEM_CHAT_H
#define TANDEM_CHAT_H

#include "tandem/model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A parsed chat template. Immutable, so any number of threads may render through one. */
typedef struct tandem_chat tandem_chat;

/* Reads and parses the model's own template, which opening the model does not. `model` must
 * outlive the result.
 *
 *   TANDEM_E_UNSUPPORTED  the model has none
 *   TANDEM_E_FORMAT       it does not parse; the message has the line and the column */
TANDEM_API tandem_status tandem_chat_open(const tandem_model *model, tandem_chat **out,
                                          tandem_error *err);

/* The same for another template: Jinja, the text of a tokenizer_config.json, or with a NULL
 * `source` plain ChatML. `name` stands for it in messages. Both are copied.
 *
 * Without a model, bos_token and eos_token are empty, and prompts have no tokens. */
TANDEM_API tandem_status tandem_chat_create(const tandem_model *model, const char *name,
                                            const char *source, size_t source_len,
                                            tandem_chat **out, tandem_error *err);

/* Takes NULL. */
TANDEM_API void tandem_chat_destroy(tandem_chat *chat);

/* Whether the template names a variable. One that never names "tools" cannot show any. */
TANDEM_API bool tandem_chat_uses(const tandem_chat *chat, const char *variable);

/* The template's text and a NUL, which live as long as `chat`. Of two templates, it is that for
 * requests without tools. */
TANDEM_API const char *tandem_chat_source(const tandem_chat *chat, size_t *out_len);

/* Owned by the caller, who passes it to tandem_prompt_free(). Empty after a failure. */
typedef struct tandem_prompt {
    char *text; /* what the template wrote, and a NUL */
    size_t text_len;
    tandem_tokens tokens;
} tandem_prompt;

/* `request` is the JSON of an OpenAI chat request. These fields are read, and others ignored:
 *
 *   messages, tools        as the specification has them; content may be a list of text parts
 *   chat_template_kwargs   an object of further variables for the template
 *   documents, reasoning_effort, enable_thinking    given to the template as they are
 *   add_generation_prompt  true unless it is given
 *
 * In the tokens, a control token's spelling stays text if it came from the request, and BOS is
 * added only if the tokenizer asks for one and the text does not start with it.
 *
 * TANDEM_E_INVALID: a field is wrong, and the message starts with its path, such as
 * "messages[2].role"; or the template raised an exception, failed or reached a limit. Takes up to
 * 1 MiB of stack. */
TANDEM_API tandem_status tandem_chat_render(const tandem_chat *chat, const char *request,
                                            size_t request_len, tandem_prompt *out,
                                            tandem_error *err);

TANDEM_API void tandem_prompt_free(tandem_prompt *prompt);

#ifdef __cplusplus
}
#endif
#endif
