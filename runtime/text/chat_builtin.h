/* The Jinja that Tandem itself brings. */
#ifndef TD_TEXT_CHAT_BUILTIN_H
#define TD_TEXT_CHAT_BUILTIN_H

#include "base/alloc.h"

/* ChatML, with tools as Hermes and Qwen have them. */
extern const char td_chatml[];

/* Some templates list tools, but expect calls to be in a message's content already. For one whose
 * model's way of calling is known, this appends Jinja that puts them there, and then the source.
 * For others it appends nothing. False if memory runs out. */
bool td_chat_add_calls(const char *source, size_t size, td_bytes *out);

#endif
