/* Reading one word of a pool, which is bound as `bank0` to `bank3`. */

FUNCTION uint load_word(ENV, uint bank, uint at)
{
    if (bank == 0U)
        return bank0[at];
    if (bank == 1U)
        return bank1[at];
    if (bank == 2U)
        return bank2[at];
    return bank3[at];
}
