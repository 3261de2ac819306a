#include "grammar/guide.h"

#include <string.h>

#include "grammar/automaton.h"

#define MOST_MASKS 16U

/* Places visited. Other requests wait meanwhile, so a guide starts with tens of milliseconds'
 * worth, and each token gives back about one. */
#define MAX_WORK 1500000U
#define WORK_PER_TOKEN 50000U

struct td_guide {
    const td_compiled_grammar *grammar;
    const td_trie *trie;
    td_automaton automaton;
    size_t most_automaton_bytes;
    td_state state;
    bool may_end;
    td_state *path; /* by depth in the trie */

    /* The latest states' tokens. */
    size_t words, mask_count;
    uint64_t *masks, last_used[MOST_MASKS], clock;
    td_state mask_states[MOST_MASKS];
};

static tandem_status failure(const td_automaton *automaton, tandem_error *err)
{
    if (automaton->status == TANDEM_E_NO_MEMORY)
        return td_fail_no_memory(err);
    return td_fail(err, TANDEM_E_INVALID,
                   "the grammar has too many ways to go on; make its choices start differently, "
                   "and anchor its patterns");
}

static bool find_controls(td_compiled_grammar *grammar, const td_bytes *literals)
{
    const td_tokenizer *tokenizer = grammar->trie->tokenizer;
    uint32_t vocab = TD_MIN(grammar->trie->vocab, tokenizer->vocab.count);
    for (int32_t id = 0; literals->size && (uint32_t)id < vocab; id++) {
        if (tokenizer->vocab.tokens[id].kind != TD_TOKEN_CONTROL ||
            td_tokenizer_ends_text(tokenizer, id))
            continue;
        size_t length;
        const char *spelling = td_tokenizer_spelling(tokenizer, id, &length);
        if (length && memmem(literals->data, literals->size, spelling, length) &&
            !td_bytes_append(&grammar->controls, &id, sizeof(id)))
            return false;
    }
    return true;
}

/* So that a grammar whose very start is too much work is refused before its request is queued. */
static tandem_status check_start(const td_net *net, tandem_error *err)
{
    td_automaton automaton;
    td_automaton_init(&automaton, net, MAX_WORK);
    tandem_status status = automaton.status ? failure(&automaton, err) : TANDEM_OK;
    td_automaton_destroy(&automaton);
    return status;
}

tandem_status td_grammar_compile(td_compiled_grammar *out, const td_trie *trie, const char *json,
                                 tandem_error *err)
{
    td_grammar read;
    tandem_status status = td_grammar_read(&read, json, err);
    *out = (td_compiled_grammar){.trie = trie, .net = read.net};
    if (!status && !find_controls(out, &read.literals))
        status = td_fail_no_memory(err);
    td_bytes_free(&read.literals);
    return status ? status : check_start(&out->net, err);
}

void td_compiled_grammar_destroy(td_compiled_grammar *grammar)
{
    td_net_destroy(&grammar->net);
    td_bytes_free(&grammar->controls);
}

/* Masks get up to half of the bytes that it may keep. */
static tandem_status init(td_guide *guide, size_t kept_bytes, tandem_error *err)
{
    guide->words = guide->trie->vocab / 64 + 1; /* with a bit for the nodes that are no token */
    size_t mask_bytes = guide->words * sizeof(uint64_t);
    guide->mask_count = TD_MIN(TD_MAX(kept_bytes / 2 / mask_bytes, 1), MOST_MASKS);
    guide->most_automaton_bytes =
        kept_bytes - TD_MIN(guide->mask_count * mask_bytes, kept_bytes / 2);
    guide->masks = td_calloc(guide->mask_count, mask_bytes);
    guide->path = td_calloc(guide->trie->tokenizer->vocab.longest + 1, sizeof(td_state));
    if (!guide->masks || !guide->path)
        return td_fail_no_memory(err);
    guide->state = td_automaton_init(&guide->automaton, &guide->grammar->net, MAX_WORK);
    return guide->automaton.status ? failure(&guide->automaton, err) : TANDEM_OK;
}

tandem_status td_guide_create(const td_compiled_grammar *grammar, bool may_end, size_t kept_bytes,
                              td_guide **out, tandem_error *err)
{
    *out = NULL;
    td_guide *guide = td_zalloc(sizeof(*guide));
    if (!guide)
        return td_fail_no_memory(err);
    guide->grammar = grammar;
    guide->trie = grammar->trie;
    guide->may_end = may_end;
    tandem_status status = init(guide, kept_bytes, err);
    if (status) {
        td_guide_destroy(guide);
        return status;
    }
    *out = guide;
    return TANDEM_OK;
}

void td_guide_destroy(td_guide *guide)
{
    if (!guide)
        return;
    td_automaton_destroy(&guide->automaton);
    td_free(guide->masks);
    td_free(guide->path);
    td_free(guide);
}

static void allow(uint64_t *mask, uint32_t token)
{
    mask[token / 64] |= (uint64_t)1 << token % 64;
}

static td_state after_text(td_guide *guide, const char *text, size_t length)
{
    td_state state = guide->state;
    for (size_t i = 0; i < length; i++)
        state = td_automaton_move(&guide->automaton, state, (uint8_t)text[i]);
    return state;
}

static void allow_pieces(td_guide *guide, uint64_t *mask)
{
    const td_trie *trie = guide->trie;
    td_state *path = guide->path;
    path[0] = guide->state;
    for (uint32_t at = 0, count = trie->count; at < count;) {
        td_trie_node node = trie->nodes[at];
        td_state state = td_automaton_move(&guide->automaton, path[node.depth], node.byte);
        if (state == TD_NO_STATE) {
            at = node.after;
            continue;
        }
        path[node.depth + 1] = state;
        allow(mask, node.token);
        at++;
    }
    mask[trie->vocab / 64] &= ~((uint64_t)1 << trie->vocab % 64);
}

/* Whether any token is allowed. */
static bool fill(td_guide *guide, uint64_t *mask)
{
    const td_tokenizer *tokenizer = guide->trie->tokenizer;
    memset(mask, 0, guide->words * sizeof(*mask));
    allow_pieces(guide, mask);
    for (size_t i = 0, length; i < guide->grammar->controls.size / sizeof(int32_t); i++) {
        int32_t id = ((const int32_t *)guide->grammar->controls.data)[i];
        const char *spelling = td_tokenizer_spelling(tokenizer, id, &length);
        if (after_text(guide, spelling, length) != TD_NO_STATE)
            allow(mask, (uint32_t)id);
    }
    bool ends = guide->may_end && td_automaton_may_end(&guide->automaton, guide->state);
    for (size_t i = 0; ends && i < tokenizer->ends.size / sizeof(int32_t); i++) {
        uint32_t id = ((const uint32_t *)tokenizer->ends.data)[i];
        if (id < guide->trie->vocab)
            allow(mask, id);
    }
    uint64_t any = 0;
    for (size_t i = 0; i < guide->words; i++)
        any |= mask[i];
    return any != 0;
}

tandem_status td_guide_allowed(td_guide *guide, const uint64_t **out, tandem_error *err)
{
    guide->automaton.work_left = TD_MIN(guide->automaton.work_left + WORK_PER_TOKEN, MAX_WORK);
    if (guide->automaton.status)
        return failure(&guide->automaton, err);
    size_t slot = 0;
    for (size_t i = 1; i < guide->mask_count && guide->mask_states[slot] != guide->state; i++) {
        if (guide->mask_states[i] == guide->state || guide->last_used[i] < guide->last_used[slot])
            slot = i;
    }
    uint64_t *mask = guide->masks + slot * guide->words;
    bool allows_any = guide->mask_states[slot] == guide->state || fill(guide, mask);
    if (guide->automaton.status)
        return failure(&guide->automaton, err);
    if (!allows_any)
        return td_fail(err, TANDEM_E_INVALID,
                       "the grammar asks for a character that this model has no token for");
    guide->mask_states[slot] = guide->state;
    guide->last_used[slot] = ++guide->clock;
    *out = mask;
    return TANDEM_OK;
}

const char *td_guide_take(td_guide *guide, int32_t token, size_t *length)
{
    const td_tokenizer *tokenizer = guide->trie->tokenizer;
    const char *text = td_tokenizer_text(tokenizer, token, length);
    if (td_tokenizer_ends_text(tokenizer, token))
        return text;
    if (*length == 0)
        text = td_tokenizer_spelling(tokenizer, token, length);
    guide->state = after_text(guide, text, *length);
    if (td_automaton_bytes(&guide->automaton) > guide->most_automaton_bytes) {
        guide->state = td_automaton_shrink(&guide->automaton, guide->state);
        memset(guide->mask_states, 0, sizeof(guide->mask_states));
    }
    return text;
}

bool td_guide_is_done(const td_guide *guide)
{
    /* After a failure it goes on, so that td_guide_allowed() reports that. */
    return !guide->automaton.status && !td_automaton_may_go_on(&guide->automaton, guide->state);
}

bool td_guide_may_end(const td_guide *guide)
{
    return td_automaton_may_end(&guide->automaton, guide->state);
}
