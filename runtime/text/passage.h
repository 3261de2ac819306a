/* A stretch of a prompt on its way through the tokenizer. */
#ifndef TD_TEXT_PASSAGE_H
#define TD_TEXT_PASSAGE_H

#include <stdbool.h>
#include <stddef.h>

typedef struct td_passage {
    const char *text;  /* UTF-8 */
    const char *plain; /* for each byte, 1 if it may not be part of a control token, else 0 */
    size_t length;
    bool is_first; /* it starts where the prompt does */
} td_passage;

static inline td_passage td_passage_part(td_passage whole, size_t begin, size_t end)
{
    return (td_passage){whole.text + begin, whole.plain + begin, end - begin,
                        whole.is_first && begin == 0};
}

#endif
