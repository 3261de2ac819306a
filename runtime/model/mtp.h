/* A model's *MTP head*, for multi-token prediction: one more layer, trained to guess the token
 * after the next. It is a model of its own here, with one layer and its own KV. A *hidden row* is
 * what a model's final norm gives; with h[i] the model's for token t[i], the head's row i is
 *
 *   JOIN [norm(embedding of t[i + 1]), norm(h[i])] -> the layer -> its final norm -> the output
 *
 * and its logits are for t[i + 2]. To guess further, it takes its own hidden row for the model's.
 * It has no embedding or output of its own (td_weights.lender); GLM's copies of those are not read.
 */
#ifndef TD_MODEL_MTP_H
#define TD_MODEL_MTP_H

#include "model/model.h"

/* The head that `checkpoint` has for `model`; *out is NULL if it has none. The checkpoint is the
 * model's own, or a GGUF of the head alone. The head borrows it, and is freed with td_free(). */
tandem_status td_mtp_create(const td_checkpoint *checkpoint, const td_model *model, td_model **out,
                            tandem_error *err);

#endif
