/* What a mask and an edit (abi/table.h) do to a finite logit. Included by host and device code. */
#ifndef TD_ABI_EDIT_H
#define TD_ABI_EDIT_H

#ifndef TD_DIALECT
#include <math.h>
#define FUNCTION static inline
#endif

#define TD_LARGEST_LOGIT 3.4028234e38F
#define TD_MASKED_LOGIT (-TD_LARGEST_LOGIT)

/* The result is finite, and stays above the masked logits. */
FUNCTION float td_edited(float logit, float penalty, float offset)
{
    float penalised = logit > 0.0F ? logit / penalty : logit * penalty;
    return fminf(fmaxf(penalised + offset, 0.5F * TD_MASKED_LOGIT), TD_LARGEST_LOGIT);
}

#endif
