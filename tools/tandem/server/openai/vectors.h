/* Embeddings as OpenAI's list of objects. It is written as text, since a tree of JSON would take
 * ten times the room. */
#ifndef TD_SERVER_OPENAI_VECTORS_H
#define TD_SERVER_OPENAI_VECTORS_H

#include "common/input.h"
#include "tandem/tandem.h"

/* Numbers have the digits that give the same floats back. Base64 is of little-endian floats. */
void srv_write_vectors(const tandem_embeddings *embeddings, bool is_base64, cli_text *out);

/* The most memory that so many take, together with their text. */
uint64_t srv_vectors_bytes(size_t count, uint32_t dimensions, bool is_base64);

#endif
