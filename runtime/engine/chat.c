/* The calls of tandem/chat.h that look inside a model. The others are in text/chat.c. */
#include "text/chat.h"
#include "engine/model.h"

tandem_status tandem_chat_open(const tandem_model *model, tandem_chat **out, tandem_error *err)
{
    return td_chat_create(model->checkpoint, model->tokenizer, NULL, out, err);
}

tandem_status tandem_chat_create(const tandem_model *model, const char *name, const char *source,
                                 size_t source_len, tandem_chat **out, tandem_error *err)
{
    td_chat_text given = {name ? name : "the chat template", source, source_len};
    return td_chat_create(model ? model->checkpoint : NULL, model ? model->tokenizer : NULL, &given,
                          out, err);
}
