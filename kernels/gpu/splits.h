/* ATTENTION splits the context, so that few rows still fill a GPU. *Chunks* of TD_SPLIT_TOKENS are
 * dealt to the splits in turn, counting from the page list's start, so that records which share a
 * list agree. A split leaves a partial in `partials` for each record that has tokens in it.
 *
 * Beside a prompt, whose many rows need few splits, the decodes are dispatched *apart*, with many.
 * Their partials come first. */

FUNCTION uint field_of(ENV, uint index, uint field)
{
    return table[record_at(env, index, TD_KV_WORDS) + field];
}

/* A decode shares its pages with neither neighbour. */
FUNCTION bool is_apart(ENV, uint index)
{
    if (index >= args.decodes)
        return false;
    uint pages_at = field_of(env, index, TD_KV_PAGES_AT);
    return (index == 0U || field_of(env, index - 1U, TD_KV_PAGES_AT) != pages_at) &&
           (index + 1U == list_count(env) || field_of(env, index + 1U, TD_KV_PAGES_AT) != pages_at);
}

/* Where a split's first chunk starts, among those from the one with the token `begin` on. */
FUNCTION uint first_chunk(ENV, uint begin, uint split)
{
    uint chunk = begin / TD_SPLIT_TOKENS;
    return (chunk + (split + args.splits - chunk % args.splits) % args.splits) * TD_SPLIT_TOKENS;
}

FUNCTION uint partial_at(ENV, uint index, uint split)
{
    return (args.first_partial + index * args.splits + split) * args.partial_floats;
}

/* A record's partials. Those of `used` splits are written, from `first` on and round to 0. */
RECORD(record_splits)
{
    uint at, count, first, used;
};

FUNCTION record_splits splits_of(ENV, uint index)
{
    uint begin = field_of(env, index, TD_KV_BEGIN), end = field_of(env, index, TD_KV_END);
    uint chunk = begin / TD_SPLIT_TOKENS;
    record_splits splits;
    splits.at = partial_at(env, index, 0U);
    splits.count = args.splits;
    if (is_apart(env, index)) {
        splits.at = index * args.decode_splits * args.partial_floats;
        splits.count = args.decode_splits;
    }
    splits.first = chunk % splits.count;
    splits.used = begin < end ? min((end - 1U) / TD_SPLIT_TOKENS + 1U - chunk, splits.count) : 0U;
    return splits;
}

/* Where the `nth` of the used partials is. */
FUNCTION uint used_partial_at(ENV, record_splits splits, uint nth)
{
    uint split = splits.first + nth;
    return splits.at + (split < splits.count ? split : split - splits.count) * args.partial_floats;
}
