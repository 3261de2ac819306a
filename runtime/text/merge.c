#include "text/merge.h"

#include "text/utf8.h"

#define NO_SYMBOL (-1)

/* A stretch of the word, in a linked list. One that has merged into its left has length 0. */
typedef struct symbol {
    uint32_t at, length;
    int32_t id, previous, next;
} symbol;

typedef struct candidate {
    double cost;
    int32_t left, result;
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

static bool goes_first(const candidate *a, const candidate *b)
{
    return a->cost < b->cost || (a->cost == b->cost && a->left < b->left);
}

static void push(job *j, candidate item)
{
    size_t at = j->offers++;
    for (; at > 0 && goes_first(&item, &j->heap[(at - 1) / 2]); at = (at - 1) / 2)
        j->heap[at] = j->heap[(at - 1) / 2];
    j->heap[at] = item;
}

static candidate pop(job *j)
{
    candidate top = j->heap[0], last = j->heap[--j->offers];
    size_t at = 0;
    for (size_t child = 1; child < j->offers; at = child, child = 2 * at + 1) {
        child += child + 1 < j->offers && goes_first(&j->heap[child + 1], &j->heap[child]);
        if (!goes_first(&j->heap[child], &last))
            break;
        j->heap[at] = j->heap[child];
    }
    j->heap[at] = last;
    return top;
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
            push(j, (candidate){-j->vocab->tokens[id].score, left, id, length});
        return;
    }
    const td_merge_rule *rule =
        a->id < 0 || b->id < 0 ? NULL : td_vocab_find_rule(j->vocab, a->id, b->id);
    if (rule)
        push(j, (candidate){rule->rank, left, rule->result, length});
}

static bool has_byte_tokens(const td_vocab *vocab, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (vocab->byte_tokens[(unsigned char)bytes[i]] == TD_NO_TOKEN)
            return false;
    }
    return true;
}

static void split_into_symbols(job *j, size_t length)
{
    for (uint32_t at = 0, size; at < length; at += size) {
        size = j->vocab->byte_level ? 1 : (uint32_t)td_utf8_next(j->word + at, length - at);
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
        symbol *left = &j->symbols[best.left];
        if (!left->length || left->next == NO_SYMBOL ||
            left->length + j->symbols[left->next].length != best.length)
            continue;
        symbol *right = &j->symbols[left->next];
        left->id = best.result;
        left->length = best.length;
        left->next = right->next;
        right->length = 0;
        if (left->next != NO_SYMBOL)
            j->symbols[left->next].previous = best.left;
        offer(j, left->previous);
        offer(j, best.left);
    }
}

static void append_ids(const job *j, td_bytes *ids)
{
    bool after_unknown = false;
    for (int32_t i = j->count ? 0 : NO_SYMBOL; i != NO_SYMBOL; i = j->symbols[i].next) {
        const symbol *s = &j->symbols[i];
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

    /* Each merge takes one offer and makes at most two. */
    if (!td_bytes_reserve(&merger->symbols, length * sizeof(symbol)) ||
        !td_bytes_reserve(&merger->heap, 2 * length * sizeof(candidate)) ||
        !td_bytes_reserve(ids, length * sizeof(int32_t)))
        return false;
    job j = {vocab, options, word, (symbol *)merger->symbols.data, (candidate *)merger->heap.data,
             0,     0};
    split_into_symbols(&j, length);
    merge_all(&j);
    append_ids(&j, ids);
    return true;
}

void td_merger_destroy(td_merger *merger)
{
    td_bytes_free(&merger->symbols);
    td_bytes_free(&merger->heap);
}
