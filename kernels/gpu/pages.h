/* Finding words in a pool's banks, `bank0` to `bank3` (abi/page.h). */

FUNCTION uint bank_of(ENV, uint page)
{
    return page / args.pages_per_bank;
}

FUNCTION uint head_at(ENV, uint page, uint kv_head)
{
    return (page % args.pages_per_bank * args.kv_heads + kv_head) *
           TD_HEAD_WORDS(KV_TYPE, args.dim);
}

FUNCTION uint bundles(ENV)
{
    return TD_KV_BUNDLES(KV_TYPE, args.dim);
}
