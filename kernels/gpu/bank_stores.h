/* Writing one word of a pool, which is bound as `bank0` to `bank3`. */

FUNCTION void store_word(ENV, uint bank, uint at, uint word)
{
    if (bank == 0U)
        bank0[at] = word;
    else if (bank == 1U)
        bank1[at] = word;
    else if (bank == 2U)
        bank2[at] = word;
    else
        bank3[at] = word;
}
