/* What stands behind the public tandem_model. */
#ifndef TD_ENGINE_MODEL_H
#define TD_ENGINE_MODEL_H

#include "model/model.h"
#include "tandem/model.h"
#include "text/tokenizer.h"

struct tandem_model {
    td_checkpoint *checkpoint;
    td_model *network; /* NULL after tandem_model_open_text() */
    td_tokenizer *tokenizer;
};

#endif
