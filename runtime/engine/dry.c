#include "engine/dry.h"

#include <math.h>
#include <string.h>

#include "base/arith.h"

#define DEFAULT_BASE 1.75
#define DEFAULT_ALLOWED_LENGTH 2U

/* Longer repeats count as this long, which bounds the work for each token of the text. */
#define LONGEST_REPEAT 128U
#define MOST_PENALTY 1e9

bool td_breakers_init(td_breakers *breakers, const td_tokenizer *tokenizer,
                      const tandem_request_params *p)
{
    static const char *const usual[] = {"\n", ":", "\"", "*"};
    const char *const *texts = p->dry_breakers ? p->dry_breakers : usual;
    size_t count = p->dry_breakers ? p->dry_breaker_count : TD_COUNT(usual);
    *breakers = (td_breakers){.tokenizer = tokenizer};
    for (size_t i = 0; i < count; i++) {
        if (!td_bytes_append(&breakers->texts, texts[i], strlen(texts[i]) + 1))
            return false;
    }
    return true;
}

static bool breaks(const td_breakers *breakers, int32_t token)
{
    for (size_t at = 0, length; at < breakers->texts.size;) {
        const char *breaker = breakers->texts.data + at;
        const char *own = td_tokenizer_text(breakers->tokenizer, token, &length);
        if (memmem(own, length, breaker, strlen(breaker)))
            return true;
        at += strlen(breaker) + 1;
    }
    return false;
}

/* For each token that the text has, the longest repeat that it would go on with. */
static void find_repeats(const int32_t *text, size_t length, const td_breakers *breakers,
                         uint8_t *longest)
{
    size_t most = 0;
    while (most < TD_MIN(length, LONGEST_REPEAT) && !breaks(breakers, text[length - 1 - most]))
        most++;
    for (size_t at = 1; at < length; at++) {
        uint8_t count = 0;
        while (count < TD_MIN(at, most) && text[at - 1 - count] == text[length - 1 - count])
            count++;
        if (count > longest[text[at]])
            longest[text[at]] = count;
    }
}

void td_dry_penalise(float *logits, const tandem_request_params *p, const int32_t *text,
                     size_t length, const td_breakers *breakers, uint8_t *scratch)
{
    if (p->dry_window && p->dry_window < length) {
        text += length - p->dry_window;
        length = p->dry_window;
    }
    uint8_t *longest = scratch;
    find_repeats(text, length, breakers, longest);

    double base = p->dry_base > 0 ? p->dry_base : DEFAULT_BASE;
    uint32_t allowed = p->dry_allowed_length ? p->dry_allowed_length : DEFAULT_ALLOWED_LENGTH;
    for (size_t at = 1; at < length; at++) {
        int32_t token = text[at];
        if (longest[token] >= allowed && !breaks(breakers, token))
            logits[token] -=
                (float)fmin(p->dry_multiplier * pow(base, longest[token] - allowed), MOST_PENALTY);
        longest[token] = 0;
    }
}
