/* Models that no GGUF's settings describe, each as the `vary` of a conform_shape. */
#ifndef TD_DIAGNOSTICS_CONFORM_VARIATIONS_H
#define TD_DIAGNOSTICS_CONFORM_VARIATIONS_H

#include "model/spec.h"

/* Three layers: three sizes of heads and pages, two RoPEs and a layer with none, and a window. */
void conform_mix_layers(td_spec *spec);

/* Four layers: both recurrent mixers between gated attention, and both kinds of shared expert. */
void conform_add_recurrence(td_spec *spec);

/* Four layers, with what Gemma 4 and gpt-oss have. The last two borrow their KV. */
void conform_add_borrowers(td_spec *spec);

#endif
