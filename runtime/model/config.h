/* A checkpoint's family, and its settings under names that are the same for both formats. */
#ifndef TD_MODEL_CONFIG_H
#define TD_MODEL_CONFIG_H

#include "formats/checkpoint.h"
#include "model/family.h"

typedef enum td_key {
    TD_KEY_LAYERS,
    TD_KEY_WIDTH,
    TD_KEY_FFN_WIDTH,
    TD_KEY_HEADS,
    TD_KEY_KV_HEADS,
    TD_KEY_HEAD_DIM,
    TD_KEY_VOCAB,
    TD_KEY_CONTEXT,
    TD_KEY_EPSILON,
    TD_KEY_WINDOW,
    TD_KEY_WINDOW_PATTERN,
    TD_KEY_EXPERTS,
    TD_KEY_PICKS,
    TD_KEY_EXPERT_WIDTH,
    TD_KEYS,
} td_key;

typedef struct td_config {
    const td_checkpoint *checkpoint;
    const td_family *family;
    bool is_gguf;
    bool is_multimodal; /* the text model is one of several in the checkpoint */
    td_settings s;      /* the text model's, with the family's defaults; keeps the first fault */
    json_t *owned;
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

/* As td_settings_count(). */
uint32_t td_config_count(td_config *config, td_key key, int64_t fallback, uint32_t min,
                         uint32_t max);

/* A GGUF's positive number, where 0 counts as absent unless it is TD_REQUIRED. */
double td_gguf_positive(td_config *config, const char *suffix, double fallback);

#endif
