/* A model's description and tokenizer. The weights are loaded by an engine. */
#ifndef TANDEM_MODEL_H
#define TANDEM_MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tandem/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Immutable once open, so any number of threads and engines may share one. */
typedef struct tandem_model tandem_model;

/* Reads and checks the header and tokenizer of a GGUF file or a Hugging Face folder. */
TANDEM_API tandem_status tandem_model_open(const char *path, tandem_model **out, tandem_error *err);

/* Reads only the tokenizer and the chat template, so the family need not be supported and the
 * weights need not be there. No engine can be created for the result. */
TANDEM_API tandem_status tandem_model_open_text(const char *path, tandem_model **out,
                                                tandem_error *err);

/* GGUF and safetensors files that are not on disk, such as a server's. `path` is where the file
 * would be. Both functions fill `err`, which is never NULL, if they fail. */
typedef struct tandem_file_source {
    size_t size; /* sizeof(tandem_file_source) */
    void *context;
    tandem_status (*measure)(void *context, const char *path, uint64_t *out_bytes,
                             tandem_error *err);

    /* Gives exactly `bytes`, which lie inside a file that has been measured. */
    tandem_status (*read)(void *context, const char *path, uint64_t offset, void *out, size_t bytes,
                          tandem_error *err);
} tandem_file_source;

/* Checks a model as tandem_model_open() does, before its weights are fetched. Of those files it
 * reads the headers and any tensors of RoPE's factors, from `source` and only during this call. A
 * folder's other files must be on disk. Creating an engine for the result fails. */
TANDEM_API tandem_status tandem_model_open_headers(const char *path,
                                                   const tandem_file_source *source,
                                                   tandem_model **out, tandem_error *err);

/* Destroy the model's engines first. Takes NULL. */
TANDEM_API void tandem_model_close(tandem_model *model);

/* Owned by the caller, who passes it to tandem_tokens_free(). Empty after a failure. */
typedef struct tandem_tokens {
    int32_t *ids;
    size_t count;
} tandem_tokens;

TANDEM_API void tandem_tokens_free(tandem_tokens *tokens);

enum {
    TANDEM_TOKENIZE_NO_BOS = 1,     /* leave out the first token that the model asks for */
    TANDEM_TOKENIZE_NO_SPECIAL = 2, /* a control token's spelling is ordinary text */
};

/* Fails with TANDEM_E_INVALID unless `text` is UTF-8. */
TANDEM_API tandem_status tandem_model_tokenize(const tandem_model *model, const char *text,
                                               size_t text_len, unsigned flags, tandem_tokens *out,
                                               tandem_error *err);

/* Token ids are from 0 to one less than this. */
TANDEM_API uint32_t tandem_model_vocab_size(const tandem_model *model);

/* A token's bytes, without a NUL. They need not be whole characters, and live as long as the model.
 * A control token has its spelling, or with TANDEM_TOKENIZE_NO_SPECIAL none; nor has an
 * unknown id. */
TANDEM_API const char *tandem_model_token_bytes(const tandem_model *model, int32_t token,
                                                unsigned flags, size_t *out_len);

/* Owned by the caller, who passes it to tandem_text_free(). Empty after a failure. */
typedef struct tandem_text {
    char *text; /* UTF-8, and a NUL */
    size_t text_len;
} tandem_text;

TANDEM_API void tandem_text_free(tandem_text *text);

/* The tokens' bytes, with U+FFFD for those that are not UTF-8, and without the space that some
 * tokenizers put before a text. Fails with TANDEM_E_INVALID for an unknown id. */
TANDEM_API tandem_status tandem_model_detokenize(const tandem_model *model, const int32_t *ids,
                                                 size_t count, unsigned flags, tandem_text *out,
                                                 tandem_error *err);

#ifdef __cplusplus
}
#endif
#endif
