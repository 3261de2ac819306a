/* From a chat request to a prompt, through a Jinja template; and from the reply to reasoning, an
 * answer and calls of tools. See docs/chat.md and docs/tools.md. */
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
 *   continue_final_message if true, the prompt ends inside the last message's content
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

/* How a model writes reasoning and calls. Immutable, and independent of the template and the model
 * once it is made. */
typedef struct tandem_syntax tandem_syntax;

/* Learns it by rendering made-up replies, so do this once. `variables` is a JSON object, as for
 * chat_template_kwargs, or NULL. A template that shows nothing gives a syntax of plain text. */
TANDEM_API tandem_status tandem_syntax_learn(const tandem_chat *chat, const char *variables,
                                             tandem_syntax **out, tandem_error *err);

/* Takes NULL. */
TANDEM_API void tandem_syntax_destroy(tandem_syntax *syntax);

enum {
    TANDEM_SYNTAX_REASONING = 1,
    TANDEM_SYNTAX_CALLS = 2,       /* the model can be made to call tools */
    TANDEM_SYNTAX_SHOWS_CALLS = 4, /* the template writes a message's tool_calls */
    TANDEM_SYNTAX_SHORT_IDS = 8,   /* it takes only ids of nine letters or digits for them */
};

/* Those that it has; none for NULL. */
TANDEM_API unsigned tandem_syntax_features(const tandem_syntax *syntax);

typedef struct tandem_tool {
    const char *name;
    const char *parameters;      /* the JSON Schema of its arguments; NULL if it takes none */
    const char *parameters_path; /* stands for that in messages; NULL: the name */
    bool is_strict; /* the schema is enforced or refused; else enforced as far as it can be */
} tandem_tool;

typedef enum tandem_calling {
    TANDEM_MAY_CALL = 0,
    TANDEM_MUST_CALL = 1,
    TANDEM_MAY_NOT_CALL = 2, /* nor write what looks like a call */
} tandem_calling;

/* Set `size` to its sizeof; zero is the default of all but `prompt`. */
typedef struct tandem_reply_params {
    size_t size;
    const char *prompt; /* its text, whose end says whether the reply starts in reasoning */
    size_t prompt_len;
    size_t continued_len; /* with continue_final_message, the bytes of that message's content */

    const tandem_tool *tools;
    size_t tool_count;
    tandem_calling calling;
    bool is_single_call;

    const char *answer; /* a grammar for an answer that is no call (docs/grammars.md), or NULL */
} tandem_reply_params;

/* What the replies to one prompt may be, for tandem_request_params. Immutable. */
typedef struct tandem_reply_rules tandem_reply_rules;

/* Copies what it needs. TANDEM_E_INVALID if a text is not JSON, or if tools may be called in a
 * syntax that has no calls. Schemas are compiled, and may be refused, by tandem_engine_submit(). */
TANDEM_API tandem_status tandem_reply_rules_create(const tandem_syntax *syntax,
                                                   const tandem_reply_params *params,
                                                   tandem_reply_rules **out, tandem_error *err);

/* Requests that have been submitted with them go on. Takes NULL. */
TANDEM_API void tandem_reply_rules_destroy(tandem_reply_rules *rules);

/* The grammar of the whole reply, which lives as long as they do. NULL if it needs none. */
TANDEM_API const char *tandem_reply_rules_grammar(const tandem_reply_rules *rules);

#ifdef __cplusplus
}
#endif
#endif
