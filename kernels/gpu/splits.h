/* ATTENTION splits the context, so that few rows still fill a GPU. *Chunks* of TD_SPLIT_TOKENS are
 * dealt to the splits in turn, counting from the page list's start, so that records which share a
 * list agree. A split leaves a partial in `partials` for each record that has tokens in it. */

/* Where a split's first chunk starts, among those from the one with the token `begin` on. */
FUNCTION uint first_chunk(ENV, uint begin, uint split)
{
    uint chunk = begin / TD_SPLIT_TOKENS;
    return (chunk + (split + args.splits - chunk % args.splits) % args.splits) * TD_SPLIT_TOKENS;
}

FUNCTION uint partial_at(ENV, uint index, uint split)
{
    return (index * args.splits + split) * args.partial_floats;
}
