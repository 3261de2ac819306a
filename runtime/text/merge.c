#include "text/merge.h"

#include "base/arith.h"
#include "base/half.h"
#include "text/utf8.h"

#define NO_SYMBOL (-1)

/* How much of a long word is merged at a time, and how far back each window starts. */
#define WINDOW_BYTES 512U
#define OVERLAP_BYTES 32U

/* A stretch of the word, in a linked list. One that has merged into its left has length 0. */
typedef struct symbol {
    uint32_t at, length;
    int32_t id, previous, next;
} symbol;

typedef struct candidate {
    uint64_t order; /* the cost above the left symbol's index: the lowest merges first */
    int32_t result;
    uint32_t length; /* of both symbols when it was offered: if that has changed, it is stale */
} candidate;

typedef struct job {
    const td_vocab *vocab;
    const td_merge_options *options;
    const char *word;
    symbol *symbols;
    candidate *heap;
    int32_t count;
    size_t offers;
} job;

static void push(job *j, candidate item)
{
    size_t at = j->offers++;
    for (; at > 0 && item.order < j->heap[(at - 1) / 2].order; at = (at - 1) / 2)
        j->heap[at] = j->heap[(at - 1) / 2];
    j->heap[at] = item;
}

static candidate pop(job *j)
{
    candidate top = j->heap[0], last = j->heap[--j->offers];
    size_t at = 0;
    for (size_t child = 1; child < j->offers; at = child, child = 2 * at + 1) {
        child += child + 1 < j->offers && j->heap[child + 1].order < j->heap[child].order;
        if (j->heap[child].order >= last.order)
            break;
        j->heap[at] = j->heap[child];
    }
    j->heap[at] = last;
    return top;
}

/* Integers that fall as the score rises. */
static uint32_t cost_of_score(float score)
{
    uint32_t bits = td_f32_bits(score + 0.0F); /* -0 becomes 0 */
    return bits >> 31 ? bits : INT32_MAX - bits;
}

static uint64_t order_of(uint32_t cost, int32_t left)
{
    return (uint64_t)cost << 32 | (uint32_t)left;
}

static void offer(job *j, int32_t left)
{
    if (left == NO_SYMBOL || j->symbols[left].next == NO_SYMBOL)
        return;
    const symbol *a = &j->symbols[left], *b = &j->symbols[a->next];
    uint32_t length = a->length + b->length;
    if (j->options->by_score) {
        int32_t id = td_vocab_find(j->vocab, j->word + a->at, length);
        if (id != TD_NO_TOKEN)
            push(j, (candidate){order_of(cost_of_score(j->vocab->tokens[id].score), left), id,
                                length});
        return;
    }
    const td_merge_rule *rule =
        a->id < 0 || b->id < 0 ? NULL : td_vocab_find_rule(j->vocab, a->id, b->id);
    if (rule)
        push(j, (candidate){order_of(rule->rank, left), rule->result, length});
}

static bool has_byte_tokens(const td_vocab *vocab, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (vocab->byte_tokens[(unsigned char)bytes[i]] == TD_NO_TOKEN)
            return false;
    }
    return true;
}

static void split_into_symbols(job *j, uint32_t begin, uint32_t end)
{
    for (uint32_t at = begin, size; at < end; at += size) {
        size = j->vocab->byte_level ? 1 : (uint32_t)td_utf8_next(j->word + at, end - at);
        int32_t id = td_vocab_find(j->vocab, j->word + at, size);
        /* `tokenizers` drops such a character first, so that its neighbours can merge. */
        if (id == TD_NO_TOKEN && !j->options->by_score && j->options->unknown == TD_NO_TOKEN &&
            !has_byte_tokens(j->vocab, j->word + at, size))
            continue;
        j->symbols[j->count] = (symbol){at, size, id, j->count - 1, j->count + 1};
        j->count++;
    }
    if (j->count)
        j->symbols[j->count - 1].next = NO_SYMBOL;
}

static void merge_all(job *j)
{
    for (int32_t i = 0; i < j->count; i++)
        offer(j, i);
    while (j->offers) {
        candidate best = pop(j);
        int32_t index = (int32_t)(best.order & INT32_MAX);
        symbol *left = &j->symbols[index];
        if (!left->length || left->next == NO_SYMBOL ||
            left->length + j->symbols[left->next].length != best.length)
            continue;
        symbol *right = &j->symbols[left->next];
        left->id = best.result;
        left->length = best.length;
        left->next = right->next;
        right->length = 0;
        if (left->next != NO_SYMBOL)
            j->symbols[left->next].previous = index;
        offer(j, left->previous);
        offer(j, index);
    }
}

/* Merges bytes [begin, end) of the word as if they were all of it. */
static bool merge_window(td_merger *merger, job *j, size_t begin, size_t end)
{
    /* Each merge takes one offer and makes at most two. */
    if (!td_bytes_reserve(&merger->symbols, (end - begin) * sizeof(symbol)) ||
        !td_bytes_reserve(&merger->heap, 2 * (end - begin) * sizeof(candidate)) ||
        !td_bytes_reserve(&merger->merged, (end - begin) * sizeof(symbol)))
        return false;
    j->symbols = (symbol *)merger->symbols.data;
    j->heap = (candidate *)merger->heap.data;
    j->count = 0;
    split_into_symbols(j, (uint32_t)begin, (uint32_t)end);
    merge_all(j);
    return true;
}

/* Fills `merged`, a window at a time. A row of tokens is what merging their text gives if, and only
 * if, that holds for each two neighbours. So a window starts at an earlier token, and if that token
 * comes out again, all before it stand. If not, the window grows both ways, which is rare. */
static bool merge_in_windows(td_merger *merger, job *j, size_t length)
{
    merger->merged.size = 0;
    for (size_t done = 0, scale = 1; done < length;) {
        const symbol *merged = (const symbol *)merger->merged.data;
        size_t kept = merger->merged.size / sizeof(symbol), begin = done;
        while (kept && done - begin < scale * OVERLAP_BYTES)
            begin = merged[--kept].at;
        symbol first = kept ? merged[kept] : (symbol){0};

        size_t end = TD_MIN(done + scale * WINDOW_BYTES, length);
        while (end < length && ((unsigned char)j->word[end] & 0xc0) == 0x80)
            end++;
        if (!merge_window(merger, j, begin, end))
            return false;
        if (kept && j->symbols[0].length != first.length) {
            scale *= 2;
            continue;
        }
        merger->merged.size = kept * sizeof(symbol);
        for (int32_t i = j->count ? 0 : NO_SYMBOL; i != NO_SYMBOL; i = j->symbols[i].next)
            td_bytes_append(&merger->merged, &j->symbols[i], sizeof(symbol));
        done = end;
    }
    return true;
}

static void append_ids(const job *j, const td_bytes *merged, td_bytes *ids)
{
    bool after_unknown = false;
    for (size_t at = 0; at < merged->size; at += sizeof(symbol)) {
        const symbol *s = (const symbol *)(merged->data + at);
        const char *bytes = j->word + s->at;
        bool is_unknown = s->id == TD_NO_TOKEN && !has_byte_tokens(j->vocab, bytes, s->length);
        if (s->id != TD_NO_TOKEN) {
            td_bytes_append(ids, &s->id, sizeof(int32_t));
        } else if (!is_unknown) {
            for (size_t k = 0; k < s->length; k++)
                td_bytes_append(ids, &j->vocab->byte_tokens[(unsigned char)bytes[k]],
                                sizeof(int32_t));
        } else if (j->options->unknown != TD_NO_TOKEN &&
                   !(after_unknown && j->options->fuse_unknown)) {
            td_bytes_append(ids, &j->options->unknown, sizeof(int32_t));
        }
        after_unknown = is_unknown;
    }
}

bool td_merge_word(td_merger *merger, const td_vocab *vocab, const td_merge_options *options,
                   const char *word, size_t length, td_bytes *ids)
{
    int32_t whole = options->whole_words ? td_vocab_find(vocab, word, length) : TD_NO_TOKEN;
    if (whole != TD_NO_TOKEN)
        return td_bytes_append(ids, &whole, sizeof(whole));

    job j = {.vocab = vocab, .options = options, .word = word};
    if (!merge_in_windows(merger, &j, length) || !td_bytes_reserve(ids, length * sizeof(int32_t)))
        return false;
    append_ids(&j, &merger->merged, ids);
    return true;
}

void td_merger_destroy(td_merger *merger)
{
    td_bytes_free(&merger->symbols);
    td_bytes_free(&merger->heap);
    td_bytes_free(&merger->merged);
}
