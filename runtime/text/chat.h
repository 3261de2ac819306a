/* Conversations to prompts, through the built-in ChatML template. */
#ifndef TD_TEXT_CHAT_H
#define TD_TEXT_CHAT_H

#include "tandem/model.h"
#include "text/tokenizer.h"

/* Appends int32_t ids; see tandem_model_tokenize_chat(). */
tandem_status td_chat_encode(const td_tokenizer *tokenizer, const char *chat_template,
                             const tandem_message *messages, size_t count, td_bytes *ids,
                             tandem_error *err);

#endif
