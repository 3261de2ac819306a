/* MERGE. */
#include "reference/judge.h"
#include "reference/scenes.h"

/* One output holds no part yet. Another's heads are far apart, or empty on either side or both. */
void td_play_merge(td_fixture *fixture, const void *argument)
{
    static const uint32_t records[][TD_MERGE_WORDS] = {{2, 0, 1}, {0, 1, 0}, {1, 2, 1}};
    const td_merge_scene *s = argument;
    uint32_t values = s->heads.count * s->heads.dim, width = values + s->heads.count;
    td_op op = {TD_OP_MERGE, .max_rows = 4, .merge = {s->heads}};
    op.in = td_fixture_rows(fixture, "in", s->is_mapped ? TD_MEMORY_UPLOAD : TD_MEMORY_DEVICE, 4,
                            width);
    op.out = td_fixture_rows(fixture, "out", TD_MEMORY_DEVICE, 4, width);
    td_fixture_fill(fixture, op.in, 3, width, 4);
    td_fixture_fill(fixture, op.out, 3, width, 4);
    float *from = (float *)td_fixture_image(fixture, op.in.span) + op.in.stride;
    float *to = (float *)td_fixture_image(fixture, op.out.span) + op.out.stride;
    for (size_t i = 0; i < width; i++)
        to[i] = td_f32_from_bits(TD_POISON);
    to += op.out.stride;
    from[values] = 300;
    from[values + 1] = to[values + 2] = from[values + 3] = to[values + 3] = TD_EMPTY_LSE;
    memset(from + 3 * s->heads.dim, 0, sizeof(float) * s->heads.dim);
    memset(to + 3 * s->heads.dim, 0, sizeof(float) * s->heads.dim);
    td_fixture_list(fixture, 1, records[0], TD_COUNT(records), TD_MERGE_WORDS);
    td_judge_ops(fixture, &op, 1);
}
