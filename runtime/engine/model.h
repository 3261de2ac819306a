/* What stands behind the public tandem_model. */
#ifndef TD_ENGINE_MODEL_H
#define TD_ENGINE_MODEL_H

#include <stdatomic.h>

#include "embed/recipe.h"
#include "grammar/trie.h"
#include "model/model.h"
#include "tandem/model.h"
#include "text/tokenizer.h"

struct tandem_model {
    td_checkpoint *checkpoint;
    td_model *network; /* NULL after tandem_model_open_text() */
    td_recipe recipe;  /* zero unless it embeds or reranks */
    td_tokenizer *tokenizer;
    _Atomic(td_trie *) trie;
};

/* Made when it is first needed; NULL if memory runs out. Callable from any thread. */
const td_trie *td_model_trie(const tandem_model *model);

tandem_status td_check_token(const char *where, int32_t token, uint32_t vocab, tandem_error *err);

#endif
