/* What files call the tensors of each role, and how they pack several roles into one tensor. */
#ifndef TD_MODEL_NAMES_H
#define TD_MODEL_NAMES_H

#include "model/roles.h"

#define TD_MAX_FUSED_ROLES 4U

/* How the rows of a tensor's roles take turns. Woven by head, Q and its gate are stored as the
 * first head's Q, the first head's gate, the second head's Q, and so on. */
typedef enum td_weave {
    TD_WEAVE_NONE,        /* each role is whole before the next begins */
    TD_WEAVE_BY_HEAD,     /* of Q and its gate; any K and V follow whole */
    TD_WEAVE_BY_KEY_HEAD, /* of a DeltaNet */
    TD_WEAVE_BY_ROW,
} td_weave;

/* One way of storing some roles, as the rows of one tensor. A list of these ends with a zero. */
typedef struct td_spelling {
    /* After the layer's prefix. A '#' stands for an expert's number; without one, the tensor has a
     * matrix for each expert. A final '.' is followed by "weight" or "bias". Any other name is that
     * of the weights, and takes "_bias". */
    const char *name;

    td_role roles[TD_MAX_FUSED_ROLES]; /* in order; one that the layer lacks has no rows */
    td_weave weave;
    bool is_transposed; /* each matrix is stored by columns */
} td_spelling;

/* Steps through a role's spellings, the usual one first. A family that has any for the role has no
 * others. `last` starts as NULL, and NULL ends it. */
const td_spelling *td_spelling_next(const td_config *config, td_role role, const td_spelling *last);

#endif
