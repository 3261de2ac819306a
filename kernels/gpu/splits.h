/* ATTENTION splits a record's tokens along the context, so that few rows still fill a GPU. Each
 * split leaves a part in `parts`; splits that would be empty leave nothing. */

FUNCTION uint tokens_per_split(ENV, uint record)
{
    uint tokens = table[record + TD_KV_END] - table[record + TD_KV_BEGIN];
    return (tokens / (args.splits * TD_GROUP_SIZE) + 1U) * TD_GROUP_SIZE;
}

FUNCTION uint part_at(ENV, uint split)
{
    return (GROUP_Y * args.splits + split) * args.part_floats;
}
