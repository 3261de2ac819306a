/* A checkpoint's family, and its settings under names that are the same for both formats. */
#ifndef TD_MODEL_CONFIG_H
#define TD_MODEL_CONFIG_H

#include "formats/checkpoint.h"
#include "model/family.h"

typedef struct td_config {
    const td_checkpoint *checkpoint;
    const td_family *family;
    bool is_gguf;
    bool is_multimodal; /* the text model is one of several in the checkpoint */
    td_settings s;      /* the text model's, with the family's defaults; keeps the first fault */
    json_t *owned;

    /* The files' layers, of which the last may be draft layers. td_spec_read() sets it. */
    uint32_t stored_layers;
} td_config;

/* Refuses an unknown family, and any setting that would change the result if it were ignored.
 * Close it whatever the outcome. */
tandem_status td_config_open(td_config *config, const td_checkpoint *checkpoint, tandem_error *err);
void td_config_close(td_config *config);

/* What a setting is called in this checkpoint. */
typedef struct td_key_name {
    char text[96];
} td_key_name;

td_key_name td_config_key(const td_config *config, td_key key);
td_key_name td_gguf_key(const td_config *config, const char *suffix);
td_key_name td_config_name(const td_config *config, td_key_names names);

/* As td_settings_count(). */
uint32_t td_config_count(td_config *config, td_key key, int64_t fallback, uint32_t min,
                         uint32_t max);

bool td_config_is_list(const td_config *config, const char *key);

/* A layer's entry in a list of whole numbers or flags, which must have one for each layer. */
uint32_t td_config_entry(td_config *config, const char *key, uint32_t layer, uint32_t min,
                         uint32_t max);

/* A positive number of either format; in a GGUF, as td_gguf_positive() has it. */
double td_config_positive(td_config *config, td_key_names names, double fallback);

/* Whether a GGUF has a layer's tensor, such as "attn_v.weight". */
bool td_gguf_has_tensor(const td_config *config, uint32_t layer, const char *name);

/* A GGUF's positive number, where 0 counts as absent unless it is TD_REQUIRED. */
double td_gguf_positive(td_config *config, const char *suffix, double fallback);

#endif
