/* GGUF, versions 2 and 3, little-endian, in one file or split. */
#ifndef TD_FORMATS_GGUF_H
#define TD_FORMATS_GGUF_H

#include "formats/checkpoint.h"

tandem_status td_gguf_read(td_checkpoint *checkpoint, tandem_error *err);

/* Fails, saying which, for a file that goes beside a model, such as a projector. */
tandem_status td_gguf_refuse_companion(const td_checkpoint *checkpoint, tandem_error *err);
tandem_status td_gguf_refuse_newer_types(const td_checkpoint *checkpoint, tandem_error *err);

typedef enum td_gguf_type {
    TD_GGUF_U8 = 0,
    TD_GGUF_I32 = 5,
    TD_GGUF_F32 = 6,
    TD_GGUF_STRING = 8,
} td_gguf_type;

/* A cursor over a metadata array. They stay out of the settings because vocabularies are large. */
typedef struct td_gguf_array {
    const char *next;
    uint64_t count;
} td_gguf_array;

/* Empty if the key is absent. Records a fault in `s` if it is not an array of `type`. */
td_gguf_array td_gguf_find_array(const td_checkpoint *checkpoint, td_settings *s, const char *key,
                                 td_gguf_type type);

/* Take at most `count` elements. The text has no NUL. */
const char *td_gguf_next_string(td_gguf_array *array, size_t *length);
uint32_t td_gguf_next_word(td_gguf_array *array);

/* Gives an array's length and one element. False unless it is a flag or an integer of 0 or more. */
bool td_gguf_whole_at(const td_checkpoint *checkpoint, const char *key, uint64_t index,
                      uint64_t *count, uint64_t *value);

/* Frees the arrays; they must not be looked for again. */
void td_gguf_drop_arrays(td_checkpoint *checkpoint);

#endif
