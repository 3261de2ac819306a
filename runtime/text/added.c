#include "text/added.h"

#include "base/arith.h"
#include "text/unicode.h"
#include "text/utf8.h"

/* Links count nodes from 1; 0 is none. */
typedef struct node {
    uint32_t child, sibling;
    int32_t id;
    char byte;
} node;

static node *node_at(const td_added_tokens *added, uint32_t link)
{
    return (node *)added->nodes.data + (link - 1);
}

bool td_added_insert(td_added_tokens *added, const char *text, size_t length, int32_t id)
{
    if (length == 0)
        return true;
    if (!td_bytes_reserve(&added->nodes, length * sizeof(node)))
        return false;
    uint32_t *link = &added->roots[(unsigned char)text[0]];
    node *last = NULL;
    for (size_t i = 0; i < length; i++, link = &last->child) {
        while (*link && node_at(added, *link)->byte != text[i])
            link = &node_at(added, *link)->sibling;
        if (!*link) {
            td_bytes_append(&added->nodes, &(node){0, 0, TD_NO_TOKEN, text[i]}, sizeof(node));
            *link = (uint32_t)(added->nodes.size / sizeof(node));
        }
        last = node_at(added, *link);
    }
    if (last->id == TD_NO_TOKEN)
        last->id = id;
    return true;
}

void td_added_destroy(td_added_tokens *added)
{
    td_bytes_free(&added->nodes);
}

/* The longest token that may start at `begin`, and its end. */
static int32_t longest_at(const td_added_tokens *added, const td_vocab *vocab, const td_passage *p,
                          size_t begin, size_t *end)
{
    int32_t best = TD_NO_TOKEN;
    bool is_plain = false;
    uint32_t link = added->roots[(unsigned char)p->text[begin]];
    for (size_t at = begin; link && at < p->length;) {
        const node *n = node_at(added, link);
        if (n->byte != p->text[at]) {
            link = n->sibling;
            continue;
        }
        is_plain |= p->plain[at++];
        if (n->id != TD_NO_TOKEN && !(is_plain && vocab->tokens[n->id].kind == TD_TOKEN_CONTROL)) {
            best = n->id;
            *end = at;
        }
        link = n->child;
    }
    return best;
}

static bool touches_word(const td_passage *p, size_t begin, size_t end)
{
    return td_unicode_ends_with_word(p->text, begin) ||
           td_unicode_starts_with_word(p->text + end, p->length - end);
}

bool td_added_next(const td_added_tokens *added, const td_vocab *vocab, td_added_search *search,
                   td_passage *before, int32_t *id)
{
    if (search->is_done)
        return false;
    const td_passage *p = &search->passage;
    while (added->nodes.size && search->at < p->length) {
        size_t begin = search->at++;
        *id = longest_at(added, vocab, p, begin, &search->at);
        if (*id == TD_NO_TOKEN ||
            (vocab->tokens[*id].is_word && touches_word(p, begin, search->at)))
            continue;

        /* As in `tokenizers`, a token is found even in space that the one before has absorbed. */
        const td_token *token = &vocab->tokens[*id];
        *before = td_passage_part(*p, search->taken, TD_MAX(begin, search->taken));
        if (token->strips_left)
            before->length -= td_utf8_trailing_space(before->text, before->length);
        if (token->strips_right && search->blank < search->at)
            search->blank =
                search->at + td_utf8_leading_space(p->text + search->at, p->length - search->at);
        search->taken = token->strips_right ? search->blank : search->at;
        return true;
    }
    *before = td_passage_part(*p, search->taken, p->length);
    *id = TD_NO_TOKEN;
    search->is_done = true;
    return true;
}
