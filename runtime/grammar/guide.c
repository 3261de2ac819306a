#include "grammar/guide.h"

#include <string.h>

#include "grammar/unique.h"

#define MOST_MASKS 16U
#define MOST_FORCED_BYTES 128U

/* Places visited. Other requests wait meanwhile, so a guide starts with tens of milliseconds'
 * worth, and each token gives back about one. */
#define MAX_WORK 1500000U
#define WORK_PER_TOKEN 50000U

/* What is beyond the bytes that a guide may keep goes again once the mask is made. */
#define MOST_BYTES_FOR_A_TOKEN (32 * TD_MIB)

struct td_guide {
    const td_compiled_grammar *grammar;
    const td_trie *trie;
    td_automaton automaton;
    size_t most_automaton_bytes;
    td_watch watch; /* has the state */
    td_bytes items;
    bool may_end;
    bool is_too_slow_to_draft;
    td_state *path; /* by depth in the trie */

    /* Where the grammar has lists whose items must differ: the same, and a mask without repeats. */
    td_watch *watched_path;
    uint64_t *watched_mask;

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
    size_t depths = guide->trie->tokenizer->vocab.longest + 1;
    guide->path = td_calloc(depths, sizeof(td_state));
    if (!guide->masks || !guide->path)
        return td_fail_no_memory(err);
    if (guide->grammar->net.has_events) {
        guide->watched_path = td_calloc(depths, sizeof(td_watch));
        guide->watched_mask = td_calloc(1, mask_bytes);
        if (!guide->watched_path || !guide->watched_mask)
            return td_fail_no_memory(err);
    }
    guide->watch.state = td_automaton_init(&guide->automaton, &guide->grammar->net, MAX_WORK);
    guide->automaton.most_bytes = MOST_BYTES_FOR_A_TOKEN;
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
    td_free(guide->watched_path);
    td_free(guide->watched_mask);
    td_bytes_free(&guide->items);
    td_free(guide);
}

static void allow(uint64_t *mask, uint32_t token)
{
    mask[token / 64] |= (uint64_t)1 << token % 64;
}

static bool is_allowed(const uint64_t *mask, uint32_t token)
{
    return mask[token / 64] >> token % 64 & 1;
}

static void forbid(uint64_t *mask, uint32_t token)
{
    mask[token / 64] &= ~((uint64_t)1 << token % 64);
}

static td_watch after_text(td_guide *guide, td_watch watch, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        watch = td_watch_move(&guide->automaton, &guide->items, watch, (uint8_t)text[i]);
    return watch;
}

static void allow_pieces(td_guide *guide, td_state from, uint64_t *mask)
{
    const td_trie *trie = guide->trie;
    td_state *path = guide->path;
    path[0] = from;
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
    forbid(mask, trie->vocab);
}

static void fill(td_guide *guide, td_state from, uint64_t *mask)
{
    const td_tokenizer *tokenizer = guide->trie->tokenizer;
    memset(mask, 0, guide->words * sizeof(*mask));
    allow_pieces(guide, from, mask);
    for (size_t i = 0, length; i < guide->grammar->controls.size / sizeof(int32_t); i++) {
        int32_t id = ((const int32_t *)guide->grammar->controls.data)[i];
        const char *spelling = td_tokenizer_spelling(tokenizer, id, &length);
        td_state state = from;
        for (size_t at = 0; at < length; at++)
            state = td_automaton_move(&guide->automaton, state, (uint8_t)spelling[at]);
        if (state != TD_NO_STATE)
            allow(mask, (uint32_t)id);
    }
    bool ends = guide->may_end && td_automaton_may_end(&guide->automaton, from);
    for (size_t i = 0; ends && i < tokenizer->ends.size / sizeof(int32_t); i++) {
        uint32_t id = ((const uint32_t *)tokenizer->ends.data)[i];
        if (id < guide->trie->vocab)
            allow(mask, id);
    }
}

/* Works it out in place of the one that was used least lately, unless it is kept. */
static const uint64_t *mask_of(td_guide *guide, td_state state)
{
    size_t slot = 0;
    for (size_t i = 1; i < guide->mask_count && guide->mask_states[slot] != state; i++) {
        if (guide->mask_states[i] == state || guide->last_used[i] < guide->last_used[slot])
            slot = i;
    }
    uint64_t *mask = guide->masks + slot * guide->words;
    if (guide->mask_states[slot] != state)
        fill(guide, state, mask);
    guide->mask_states[slot] = state;
    guide->last_used[slot] = ++guide->clock;
    return mask;
}

/* Only a token that goes on with an item at risk, or has a comma, can lead to a repeat. */
static void forbid_repeats(td_guide *guide, uint64_t *mask)
{
    const td_trie *trie = guide->trie;
    td_automaton *automaton = &guide->automaton;
    td_watch *path = guide->watched_path;
    path[0] = guide->watch;
    for (uint32_t at = 0; at < trie->count;) {
        td_trie_node node = trie->nodes[at];
        td_watch watch = path[node.depth];
        if ((!watch.is_at_risk && !node.has_comma) ||
            td_automaton_move(automaton, watch.state, node.byte) == TD_NO_STATE) {
            at = node.after;
            continue;
        }
        path[node.depth + 1] = td_watch_move(automaton, &guide->items, watch, node.byte);
        if (td_watch_has_way(automaton, &guide->items, path[node.depth + 1])) {
            at++;
            continue;
        }
        for (; at < node.after; at++)
            forbid(mask, trie->nodes[at].token);
    }
    for (size_t i = 0, length; i < guide->grammar->controls.size / sizeof(int32_t); i++) {
        int32_t id = ((const int32_t *)guide->grammar->controls.data)[i];
        const char *spelling = td_tokenizer_spelling(trie->tokenizer, id, &length);
        if (is_allowed(mask, (uint32_t)id) &&
            !td_watch_has_way(automaton, &guide->items,
                              after_text(guide, guide->watch, spelling, length)))
            forbid(mask, (uint32_t)id);
    }
}

static bool keeps_too_much(const td_guide *guide)
{
    return td_automaton_bytes(&guide->automaton) > guide->most_automaton_bytes;
}

static void forget_states(td_guide *guide)
{
    guide->watch.state = td_automaton_shrink(&guide->automaton, guide->watch.state);
    memset(guide->mask_states, 0, sizeof(guide->mask_states));
}

tandem_status td_guide_allowed(td_guide *guide, const uint64_t **out, tandem_error *err)
{
    td_automaton *automaton = &guide->automaton;
    automaton->work_left = TD_MIN(automaton->work_left + WORK_PER_TOKEN, MAX_WORK);
    td_state state =
        td_automaton_blur(automaton, guide->watch.state, guide->trie->tokenizer->vocab.longest);
    if (automaton->status)
        return failure(automaton, err);
    const uint64_t *mask = mask_of(guide, state);
    if (guide->watched_mask) {
        memcpy(guide->watched_mask, mask, guide->words * sizeof(*mask));
        forbid_repeats(guide, guide->watched_mask);
        mask = guide->watched_mask;
    }
    if (automaton->status)
        return failure(automaton, err);
    size_t word = 0;
    while (word < guide->words && !mask[word])
        word++;
    if (word == guide->words)
        return td_fail(err, TANDEM_E_INVALID,
                       "the grammar asks for a character that this model has no token for, or for "
                       "more different items than there are");
    if (keeps_too_much(guide)) /* a step makes every request's mask before any token is taken */
        forget_states(guide);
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
    guide->watch = after_text(guide, guide->watch, text, *length);
    if (keeps_too_much(guide))
        forget_states(guide);
    return text;
}

/* The one byte that can follow a state; -1 if there is a choice, or the text may end there. */
static int forced_byte(td_automaton *automaton, td_state state)
{
    int forced = -1;
    if (td_automaton_may_end(automaton, state))
        return -1;
    for (int byte = 0; byte < 256; byte++) {
        if (td_automaton_move(automaton, state, (uint8_t)byte) == TD_NO_STATE)
            continue;
        if (forced >= 0)
            return -1;
        forced = byte;
    }
    return forced;
}

/* Looking ahead has an allowance of its own, and a failure is undone, so that no reply fails for
 * the sake of a draft. */
static size_t forced_text(td_guide *guide, uint8_t *text)
{
    td_automaton *automaton = &guide->automaton;
    if (automaton->status || guide->is_too_slow_to_draft)
        return 0;
    size_t work = automaton->work_left, length = 0;
    automaton->work_left = WORK_PER_TOKEN;
    for (td_state state = guide->watch.state; length < MOST_FORCED_BYTES; length++) {
        int byte = forced_byte(automaton, state);
        if (byte < 0 || automaton->status)
            break;
        text[length] = (uint8_t)byte;
        state = td_automaton_move(automaton, state, text[length]);
    }
    guide->is_too_slow_to_draft = automaton->status != TANDEM_OK;
    automaton->status = TANDEM_OK;
    automaton->work_left = MAX_WORK;
    if (guide->is_too_slow_to_draft || keeps_too_much(guide))
        forget_states(guide);
    automaton->work_left = work;
    return length;
}

uint32_t td_guide_forced(td_guide *guide, int32_t *tokens, uint32_t most)
{
    uint8_t text[MOST_FORCED_BYTES];
    size_t length = forced_text(guide, text);
    uint32_t count = 0;
    for (size_t at = 0; count < most; count++) {
        size_t taken = td_trie_longest(guide->trie, text + at, length - at, &tokens[count]);
        if (taken == 0)
            break;
        at += taken;
    }
    return count;
}

bool td_guide_is_done(const td_guide *guide)
{
    /* After a failure it goes on, so that td_guide_allowed() reports that. */
    return !guide->automaton.status &&
           !td_automaton_may_go_on(&guide->automaton, guide->watch.state);
}

bool td_guide_may_end(const td_guide *guide)
{
    return td_automaton_may_end(&guide->automaton, guide->watch.state);
}
