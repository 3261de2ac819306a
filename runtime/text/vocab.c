#include "text/vocab.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "formats/settings.h"

static size_t slots_for(size_t entries)
{
    size_t slots = 16;
    while (slots < entries + entries / 2)
        slots *= 2;
    return slots;
}

bool td_vocab_init(td_vocab *vocab, bool byte_level, uint32_t tokens, size_t rules)
{
    *vocab = (td_vocab){.byte_level = byte_level,
                        .count = tokens,
                        .text_slots = slots_for(tokens),
                        .rule_slots = slots_for(rules)};
    for (size_t i = 0; i < TD_COUNT(vocab->byte_tokens); i++)
        vocab->byte_tokens[i] = TD_NO_TOKEN;
    vocab->tokens = td_calloc(tokens, sizeof(td_token));
    vocab->by_text = td_calloc(vocab->text_slots, sizeof(td_text_entry));
    vocab->rules = td_calloc(vocab->rule_slots, sizeof(td_merge_rule));
    return vocab->tokens && vocab->by_text && vocab->rules && td_bytes_reserve(&vocab->text, 1);
}

bool td_vocab_grow(td_vocab *vocab, uint32_t tokens)
{
    if (tokens <= vocab->count)
        return true;
    td_token *grown = td_calloc(tokens, sizeof(td_token));
    if (!grown)
        return false;
    memcpy(grown, vocab->tokens, vocab->count * sizeof(td_token));
    td_free(vocab->tokens);
    vocab->tokens = grown;
    vocab->count = tokens;
    return true;
}

void td_vocab_destroy(td_vocab *vocab)
{
    td_free(vocab->tokens);
    td_free(vocab->by_text);
    td_free(vocab->rules);
    td_bytes_free(&vocab->text);
    td_bytes_free(&vocab->spare);
}

/* Byte-level BPE writes a printable Latin-1 byte as itself, and the other 68 in order from U+0100.
 * Returns -1 for a character outside that alphabet. */
static int byte_of_letter(unsigned letter)
{
    if (letter < 256)
        return letter <= 32 || (letter >= 127 && letter <= 160) || letter == 173 ? -1 : (int)letter;
    unsigned index = letter - 256;
    return index <= 32 ? (int)index : index <= 66 ? (int)index + 94 : index == 67 ? 173 : -1;
}

/* Appends the bytes that a normal token's spelling stands for; `out` has room for `length`.
 * Returns false, and appends the spelling itself, if no text can ever be spelt so. */
static bool append_decoded(const td_vocab *vocab, const char *spelling, size_t length,
                           td_bytes *out)
{
    const unsigned char *in = (const unsigned char *)spelling;
    size_t start = out->size;
    for (size_t i = 0; i < length; i++) {
        int byte = in[i];
        if (vocab->byte_level && (in[i] & 0xe0) == 0xc0 && i + 1 < length) {
            byte = byte_of_letter((in[i] & 0x1fU) << 6 | (in[i + 1] & 0x3fU));
            i++;
        } else if (vocab->byte_level) {
            byte = in[i] < 0x80 ? byte_of_letter(in[i]) : -1;
        } else if (length - i >= 3 && memcmp(in + i, TD_JSON_NUL, 3) == 0) {
            byte = 0;
            i += 2;
        }
        if (byte < 0) {
            out->size = start;
            td_bytes_append(out, spelling, length);
            return false;
        }
        out->data[out->size++] = (char)byte;
    }
    return true;
}

uint64_t td_text_hash(const char *bytes, size_t length)
{
    uint64_t hash = length;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (unsigned char)bytes[i]) * 0x100000001b3U;
    return td_mix_u64(hash);
}

/* The text's entry, or the free one where it belongs. */
static td_text_entry *text_slot(const td_vocab *vocab, const char *bytes, size_t length,
                                uint32_t *check)
{
    uint64_t hash = td_text_hash(bytes, length);
    *check = (uint32_t)(hash >> 32);
    for (size_t slot = hash;; slot++) {
        td_text_entry *entry = &vocab->by_text[slot & (vocab->text_slots - 1)];
        if (!entry->number)
            return entry;
        const td_token *token = &vocab->tokens[entry->number - 1];
        if (entry->check == *check && token->length == length &&
            memcmp(td_vocab_bytes(vocab, token), bytes, length) == 0)
            return entry;
    }
}

static void index_text(td_vocab *vocab, uint32_t id)
{
    const td_token *token = &vocab->tokens[id];
    const char *bytes = td_vocab_bytes(vocab, token);
    uint32_t check;
    td_text_entry *entry = text_slot(vocab, bytes, token->length, &check);
    *entry = (td_text_entry){id + 1, check};
    for (size_t at = 1; !vocab->byte_level && at + 3 <= token->length; at++)
        vocab->precedes_mark[(unsigned char)bytes[at - 1]] |=
            memcmp(bytes + at, TD_SPACE_MARK, 3) == 0;
}

static int byte_of_spelling(const char *s, size_t length)
{
    if (length != 6 || memcmp(s, "<0x", 3) != 0 || s[5] != '>' || !isxdigit((unsigned char)s[3]) ||
        !isxdigit((unsigned char)s[4]))
        return -1;
    return (int)strtol((const char[]){s[3], s[4], '\0'}, NULL, 16);
}

/* The text has room for a copy of the token. */
static void set_piece(td_vocab *vocab, td_token *token)
{
    const char *bytes = td_vocab_bytes(vocab, token);
    token->piece_at = token->at;
    token->piece_length = token->length;
    if (vocab->byte_level || !memmem(bytes, token->length, TD_SPACE_MARK, 3))
        return;
    token->piece_at = (uint32_t)vocab->text.size;
    for (size_t i = 0; i < token->length; i++) {
        bool is_mark = token->length - i >= 3 && memcmp(bytes + i, TD_SPACE_MARK, 3) == 0;
        vocab->text.data[vocab->text.size++] = (char)(is_mark ? ' ' : bytes[i]);
        i += is_mark ? 2 : 0;
    }
    token->piece_length = (uint32_t)vocab->text.size - token->piece_at;
}

bool td_vocab_set(td_vocab *vocab, uint32_t id, td_token_kind kind, const char *spelling,
                  size_t length)
{
    if (2 * length > UINT32_MAX - vocab->text.size || !td_bytes_reserve(&vocab->text, 2 * length))
        return false;
    int byte = kind == TD_TOKEN_BYTE ? byte_of_spelling(spelling, length) : -1;
    if (kind == TD_TOKEN_BYTE && byte < 0)
        kind = TD_TOKEN_NORMAL;

    td_token *token = &vocab->tokens[id];
    bool is_new = token->kind == TD_TOKEN_UNUSED, is_readable = false;
    token->kind = (uint8_t)kind;
    token->at = (uint32_t)vocab->text.size;
    if (kind == TD_TOKEN_NORMAL) {
        is_readable = append_decoded(vocab, spelling, length, &vocab->text);
    } else if (kind == TD_TOKEN_BYTE) {
        vocab->text.data[vocab->text.size++] = (char)byte;
        vocab->byte_tokens[byte] = (int32_t)id;
    } else {
        td_bytes_append(&vocab->text, spelling, length);
    }
    token->length = (uint32_t)vocab->text.size - token->at;
    vocab->longest = TD_MAX(vocab->longest, token->length);
    set_piece(vocab, token);
    if (is_new && is_readable)
        index_text(vocab, id);
    return true;
}

/* Merging must not make a control token of a message's text; a lone byte has no other token. */
static bool is_barred(const td_vocab *vocab, int32_t id)
{
    return vocab->tokens[id].kind == TD_TOKEN_CONTROL && vocab->tokens[id].length > 1;
}

int32_t td_vocab_find(const td_vocab *vocab, const char *bytes, size_t length)
{
    uint32_t check;
    int32_t id = length > vocab->longest
                     ? TD_NO_TOKEN
                     : (int32_t)text_slot(vocab, bytes, length, &check)->number - 1;
    return id != TD_NO_TOKEN && is_barred(vocab, id) ? TD_NO_TOKEN : id;
}

static td_merge_rule *rule_slot(const td_vocab *vocab, int32_t left, int32_t right)
{
    for (size_t slot = td_mix_u64((uint64_t)left << 32 | (uint32_t)right);; slot++) {
        td_merge_rule *rule = &vocab->rules[slot & (vocab->rule_slots - 1)];
        if (!rule->rank || (rule->left == left && rule->right == right))
            return rule;
    }
}

bool td_pair_parse(const char *text, size_t length, td_pair *out)
{
    const char *space = length > 1 ? memchr(text + 1, ' ', length - 1) : NULL;
    if (space)
        *out =
            (td_pair){text, space + 1, (size_t)(space - text), (size_t)(text + length - space) - 1};
    return space != NULL;
}

bool td_vocab_add_rule(td_vocab *vocab, td_pair pair)
{
    td_bytes *both = &vocab->spare;
    both->size = 0;
    if (!td_bytes_reserve(both, pair.left_length + pair.right_length))
        return false;
    append_decoded(vocab, pair.left, pair.left_length, both);
    size_t cut = both->size;
    append_decoded(vocab, pair.right, pair.right_length, both);

    td_merge_rule rule = {
        .left = td_vocab_find(vocab, both->data, cut),
        .right = td_vocab_find(vocab, both->data + cut, both->size - cut),
        .result = td_vocab_find(vocab, both->data, both->size),
        .rank = vocab->rule_count + 1,
    };
    if (rule.left >= 0 && rule.right >= 0 && rule.result >= 0) {
        *rule_slot(vocab, rule.left, rule.right) = rule;
        vocab->rule_count++;
    }
    return true;
}

const td_merge_rule *td_vocab_find_rule(const td_vocab *vocab, int32_t left, int32_t right)
{
    const td_merge_rule *rule = rule_slot(vocab, left, right);
    /* tokenizer_config.json can make a control token of a result after the rules are read. */
    return rule->rank && !is_barred(vocab, rule->result) ? rule : NULL;
}

int32_t td_vocab_find_special(const td_vocab *vocab, const char *text)
{
    size_t length = strlen(text);
    for (uint32_t id = 0; id < vocab->count; id++) {
        const td_token *token = &vocab->tokens[id];
        if (token->kind >= TD_TOKEN_ADDED && token->length == length &&
            memcmp(td_vocab_bytes(vocab, token), text, length) == 0)
            return (int32_t)id;
    }
    return TD_NO_TOKEN;
}
