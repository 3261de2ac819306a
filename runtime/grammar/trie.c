#include "grammar/trie.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

typedef struct token_text {
    const char *text;
    uint32_t length, token;
    uint32_t shared; /* bytes whose nodes the token_text before has made */
} token_text;

static int compare_texts(const void *a, const void *b)
{
    const token_text *x = a, *y = b;
    int order = memcmp(x->text, y->text, TD_MIN(x->length, y->length));
    return order ? order : (int)x->length - (int)y->length;
}

static size_t gather(const td_tokenizer *tokenizer, uint32_t vocab, token_text *texts)
{
    size_t count = 0, length;
    for (uint32_t id = 0; id < vocab; id++) {
        const char *text = td_tokenizer_text(tokenizer, (int32_t)id, &length);
        if (length && !td_tokenizer_ends_text(tokenizer, (int32_t)id))
            texts[count++] = (token_text){text, (uint32_t)length, id, 0};
    }
    qsort(texts, count, sizeof(*texts), compare_texts);
    for (token_text *p = texts + 1; p < texts + count; p++) {
        while (p->shared < TD_MIN(p[-1].length, p->length - 1) &&
               p[-1].text[p->shared] == p->text[p->shared])
            p->shared++;
    }
    return count;
}

static void fill(td_trie *trie, const token_text *texts, size_t count)
{
    uint32_t path[TD_MAX_TOKEN_BYTES], depth = 0;
    for (const token_text *p = texts; p < texts + count; p++) {
        while (depth > p->shared)
            trie->nodes[path[--depth]].after = trie->count;
        for (; depth < p->length; depth++) {
            path[depth] = trie->count;
            trie->nodes[trie->count++] =
                (td_trie_node){depth + 1 == p->length ? p->token : trie->vocab, 0, (uint16_t)depth,
                               (uint8_t)p->text[depth], false};
        }
        for (uint32_t i = 0; i < p->length; i++)
            trie->nodes[path[i]].has_comma |= memchr(p->text + i, ',', p->length - i) != NULL;
    }
    while (depth > 0)
        trie->nodes[path[--depth]].after = trie->count;
}

td_trie *td_trie_create(const td_tokenizer *tokenizer, uint32_t vocab)
{
    token_text *texts = td_calloc(vocab, sizeof(*texts));
    if (!texts)
        return NULL;
    size_t count = gather(tokenizer, vocab, texts), nodes = 0;
    for (size_t i = 0; i < count; i++)
        nodes += texts[i].length - texts[i].shared;
    td_trie *trie = td_zalloc(sizeof(*trie) + nodes * sizeof(td_trie_node));
    if (trie) {
        trie->tokenizer = tokenizer;
        trie->vocab = vocab;
        fill(trie, texts, count);
    }
    td_free(texts);
    return trie;
}

size_t td_trie_longest(const td_trie *trie, const uint8_t *text, size_t length, int32_t *token)
{
    size_t longest = 0;
    for (uint32_t at = 0, end = trie->count; at < end && trie->nodes[at].depth < length;) {
        td_trie_node node = trie->nodes[at];
        if (node.byte != text[node.depth]) {
            at = node.after;
            continue;
        }
        if (node.token < trie->vocab) {
            *token = (int32_t)node.token;
            longest = node.depth + 1U;
        }
        end = node.after;
        at++;
    }
    return longest;
}
