/* What resolve.c and scales.c share: naming a checkpoint's tensors, and taking them. The first
 * fault is kept in the configuration's settings. */
#ifndef TD_MODEL_RESOLVER_H
#define TD_MODEL_RESOLVER_H

#include "model/model.h"
#include "model/names.h"

/* What the names of a text model's tensors start with. */
typedef struct td_prefixes {
    const char *body; /* NULL: the tensors outside the layers are named as the first layer's are */
    const char *layers, *head;
    uint32_t first_layer; /* the number that the first layer has there */
} td_prefixes;

typedef struct td_resolver {
    td_config *config;
    const td_spec *spec;
    td_prefixes prefixes;
    td_strip *strips; /* the next free one */
    bool *used;       /* by tensor */
} td_resolver;

typedef struct td_tensor_name {
    char text[sizeof(((td_tensor *)NULL)->name)];
} td_tensor_name;

typedef struct td_tensor_label {
    char text[sizeof(td_tensor_name) + 128];
} td_tensor_label;

/* The setting that calls for a tensor, as the end of the message if that is missing. */
typedef struct td_reason {
    char text[sizeof(td_key_name) + 64];
} td_reason;

/* `kind` is "weight", or what goes with the weights, such as "bias" or "weight_scale". */
td_tensor_name td_name_of(const td_resolver *r, const td_spelling *spelling, uint32_t layer,
                          uint32_t expert, const char *kind);

/* NULL if the checkpoint has the role under none of its spellings. */
const td_spelling *td_find_spelling(const td_resolver *r, td_role role, uint32_t layer);

/* The tensor of that name, checked and marked as used; NULL if it is missing. */
const td_tensor *td_take(td_resolver *r, td_tensor_name name, td_role_shape shape,
                         const td_reason *why);
void td_mark_used(td_resolver *r, const td_tensor *tensor);

/* For a tensor at odds with the settings: its name, and its file's if that is another. */
td_tensor_label td_label_of(const td_resolver *r, const td_tensor *tensor);

/* For a fault that lies in the tensor's own file, whatever the settings say. */
void td_refuse_type(td_resolver *r, const td_tensor *tensor, const char *why, const char *remedy);

/* scales.c. The scales of `weights`, a tensor of that spelling, if its format takes any. */
td_scales td_take_scales(td_resolver *r, const td_spelling *spelling, uint32_t layer,
                         uint32_t expert, const td_tensor *weights);

#endif
