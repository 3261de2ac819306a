/* Bringing a page's keys and values into shared memory as f16, for attention_prompt.cuh.
 *
 * A *tile* holds the keys or the values of 16 tokens, for up to 256 dimensions. So a page passes in
 * two *turns*, or in four if its head has 512: first all the keys. Tiles keep the page's order, but
 * each 128 bytes are permuted so that a warp's fragments lie in different banks. F16 pages are
 * copied as they are. Q8_0 pages wait in registers, and are expanded as they are stored. */

#define TILE_DIM (HEAD_DIM < 256U ? HEAD_DIM : 256U)
#define KEY_TURNS (HEAD_DIM / TILE_DIM)
#define PAGE_TILE_WORDS (TD_PAGE_TOKENS * TILE_DIM / 8U)

struct page_place {
    uint first; /* token */
    global_array<const uint4> head;
};

/* A lane's share, with room for the widest tile. */
struct tile_in_flight {
    ptx_copy copies[4];
    uint4 bytes[2], key_scales;
    uint value_scales[2];
};

FUNCTION page_place place_of(ENV, record_run run, uint first)
{
    uint page = page_near(env, run, first), bank = bank_of(env, page);
    return {first, CHOOSE_BANK(bank) + head_at(env, page, run.kv_head) / 4U};
}

/* These three count in 128-bit words. A row of keys is two bundles, each of four quads of tokens.
 */
FUNCTION uint tile_at(uint turn)
{
    return turn % 2U * PAGE_TILE_WORDS;
}

FUNCTION uint key_at(uint row, uint word)
{
    return 8U * row + (word ^ (row % 2U * 4U + (row & 2U)));
}

FUNCTION uint value_at(uint token, uint octet)
{
    return token * (TILE_DIM / 8U) +
           (octet ^ (TILE_DIM % 64U == 0U ? token % 8U : token / 2U % 4U));
}

/* The 128-bit words that one token has in a turn, as a page holds them. */
FUNCTION uint words_of_token()
{
    return TD_KV_BUNDLES(KV_TYPE, TILE_DIM) / 4U;
}

FUNCTION uint words_of_tile()
{
    return TD_PAGE_TOKENS * words_of_token();
}

FUNCTION bool has_word(uint round)
{
    return (round + 1U) * TD_GROUP_SIZE <= words_of_tile() ||
           round * TD_GROUP_SIZE + THREAD < words_of_tile();
}

/* A lane's two words of Q8_0 keys have the same block and tokens, and so the same scales. */
FUNCTION uint own_word(uint turn, uint round)
{
    if (KV_TYPE == TD_KV_Q8_0 && turn < KEY_TURNS && words_of_tile() > TD_GROUP_SIZE)
        return THREAD / 16U * 32U + 16U * round + THREAD % 16U;
    return round * TD_GROUP_SIZE + THREAD;
}

FUNCTION uint f16_word_at(uint turn, uint word)
{
    if (turn < KEY_TURNS)
        return tile_at(turn) + key_at(word / 8U, word % 8U);
    return tile_at(turn) + value_at(word / words_of_token(), word % words_of_token());
}

/* A token outside the run may hold NaN, which a weight of 0 would not cancel. It gets the values of
 * the nearest one inside. */
FUNCTION void begin_tile(ENV, tile_in_flight &tile, record_run run, page_place page, uint turn)
{
    uint section = turn % KEY_TURNS, keys = KEY_TURNS * words_of_tile();
    UNROLL
    for (uint round = 0U; round * TD_GROUP_SIZE < words_of_tile(); round++) {
        uint word = own_word(turn, round);
        uint from = section * words_of_tile() + word, block = word / 32U, quad = word % 4U;
        uint place = min(max(page.first + word / words_of_token(), run.begin), run.end - 1U) % 16U;
        if (turn >= KEY_TURNS) {
            from =
                keys + (place * KEY_TURNS + section) * words_of_token() + word % words_of_token();
            block = word % words_of_token() / 2U;
            quad = place / 4U;
        }
        if (!has_word(round))
            continue;
        if (KV_TYPE == TD_KV_F16) {
            tile.copies[round].begin(staged, f16_word_at(turn, word), page.head, from);
            continue;
        }
        uint scales = 2U * keys + 4U * (section * TILE_DIM / 32U + block) + quad;
        tile.bytes[round] = page.head[from];
        if (turn >= KEY_TURNS)
            tile.value_scales[round] = ((const uint *)&page.head[scales])[place % 4U];
        else if (round == 0U)
            tile.key_scales = page.head[scales];
    }
}

/* Four dimensions of four tokens. */
FUNCTION void expand_keys(uint4 bytes, uint4 scales, float factor, uint tile, uint word)
{
    uint pairs[2][4];
    UNROLL
    for (uint i = 0U; i < 4U; i++) {
        float scale = BITS_TO_FLOAT(word_of(scales, i) << 16) * factor;
        UNROLL
        for (uint side = 0U; side < 2U; side++)
            pairs[side][i] = scaled_halves(word_of(bytes, i), 2U * side, PACK_F16(scale, scale));
    }
    UNROLL
    for (uint side = 0U; side < 2U; side++)
        staged[tile + key_at(word / 4U, 4U * side + word % 4U)] =
            UINT4(pairs[side][0], pairs[side][1], pairs[side][2], pairs[side][3]);
}

/* Sixteen dimensions of one token. Half the lanes store the second octet first, for the banks'
 * sake.
 */
FUNCTION void expand_values(uint4 bytes, uint scales, float factor, uint tile, uint word)
{
    float scale = BITS_TO_FLOAT(scales & 0xffff0000U) * factor;
    uint twice = PACK_F16(scale, scale);
    UNROLL
    for (uint i = 0U; i < 2U; i++) {
        uint side = TILE_DIM < 128U ? i : i ^ (THREAD / 4U % 2U);
        uint a = side ? bytes.z : bytes.x, b = side ? bytes.w : bytes.y;
        staged[tile + value_at(word / words_of_token(), word % words_of_token() * 2U + side)] =
            UINT4(scaled_halves(a, 0U, twice), scaled_halves(a, 2U, twice),
                  scaled_halves(b, 0U, twice), scaled_halves(b, 2U, twice));
    }
}

/* The tile is whole after the next barrier. `factors` are those of gpu/page_factors.h. */
FUNCTION void end_tile(tile_in_flight &tile, float2 factors, uint turn)
{
    UNROLL
    for (uint round = 0U; round * TD_GROUP_SIZE < words_of_tile(); round++) {
        uint word = own_word(turn, round);
        if (!has_word(round))
            continue;
        if (KV_TYPE == TD_KV_F16)
            tile.copies[round].end(staged, f16_word_at(turn, word), round > 0U);
        else if (turn < KEY_TURNS)
            expand_keys(tile.bytes[round], tile.key_scales, factors.x, tile_at(turn), word);
        else
            expand_values(tile.bytes[round], tile.value_scales[round], factors.y, tile_at(turn),
                          word);
    }
}
