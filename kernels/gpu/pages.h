/* Finding words in a pool's banks, `bank0` to `bank3` (abi/page.h). */

/* A GPU has no instruction that divides. */
FUNCTION uint bank_of(ENV, uint page)
{
    uint each = args.pages_per_bank;
    return (page >= each ? 1U : 0U) + (page / 2U >= each ? 1U : 0U) + (page / 3U >= each ? 1U : 0U);
}

FUNCTION uint head_at(ENV, uint page, uint kv_head)
{
    return ((page - bank_of(env, page) * args.pages_per_bank) * args.kv_heads + kv_head) *
           TD_HEAD_WORDS(KV_TYPE, args.dim);
}

FUNCTION uint bundles(ENV)
{
    return TD_KV_BUNDLES(KV_TYPE, args.dim);
}
