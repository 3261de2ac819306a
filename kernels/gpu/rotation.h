/* RoPE, for a head that starts at `head` in `inputs`. Its norm's weights, if it has any, start at
 * `weights_at`. The norm's factor is left to the caller. */

FUNCTION float weighted(ENV, uint head, uint weights_at, uint d)
{
    float x = inputs[head + d];
    return args.has_norm != 0U ? x * norm_weights[weights_at + d] : x;
}

FUNCTION float rotated(ENV, uint head, uint weights_at, uint angles, uint d)
{
    float x = weighted(env, head, weights_at, d);
    if (d >= args.rotated_dim)
        return x;
    uint pairs = args.rotated_dim / 2U, pair = d / 2U, partner = d ^ 1U;
    if (args.split_halves != 0U) {
        pair = d < pairs ? d : d - pairs;
        partner = d < pairs ? d + pairs : pair;
    }
    float cosine = BITS_TO_FLOAT(table[angles + 2U * pair]);
    float sine = BITS_TO_FLOAT(table[angles + 2U * pair + 1U]);
    return x * cosine + weighted(env, head, weights_at, partner) * (d < partner ? -sine : sine);
}

/* Whether the Walsh-Hadamard matrix is negative at a row and a column, both below 32. */
FUNCTION bool is_negative_at(uint row, uint col)
{
    return (0x96696996U >> (row & col) & 1U) != 0U; /* the parity of five bits */
}
