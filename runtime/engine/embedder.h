/* What the engine's other files need of an embedder. */
#ifndef TD_ENGINE_EMBEDDER_H
#define TD_ENGINE_EMBEDDER_H

#include "tandem/embed.h"

/* tandem_model_expect(), for a model that embeds or reranks. */
tandem_status td_embedder_expect(const tandem_model *model, const tandem_engine_params *params,
                                 uint32_t *out_context, tandem_error *err);

#endif
