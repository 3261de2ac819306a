/* LAYER_NORM. One row more than is listed is poison. */
#include "reference/judge.h"
#include "reference/scenes.h"

static td_rows make_rows(td_fixture *fixture, const char *name, const td_layer_norm_scene *s)
{
    td_rows rows = td_fixture_rows(fixture, name, TD_MEMORY_DEVICE, s->count + 1, s->width);
    td_fixture_fill(fixture, rows, s->count, s->width, 2);
    return rows;
}

void td_play_layer_norm(td_fixture *fixture, const void *argument)
{
    const td_layer_norm_scene *s = argument;
    td_op op = {TD_OP_LAYER_NORM, .max_rows = s->count + 1,
                .layer_norm = {.width = s->width, .epsilon = s->epsilon}};
    op.in = make_rows(fixture, "in", s);
    op.layer_norm.delta = make_rows(fixture, "delta", s);
    op.layer_norm.weight = td_fixture_vector(fixture, "weight", TD_MEMORY_WEIGHTS, s->width, 2);
    op.layer_norm.shift = td_fixture_vector(fixture, "shift", TD_MEMORY_WEIGHTS, s->width, 2);
    op.out = td_fixture_rows(fixture, "out", TD_MEMORY_DEVICE, op.max_rows, s->width);
    for (size_t col = 0; col < s->width; col++)
        td_fixture_row(fixture, op.in, 0)[col] += s->offset;
    td_fixture_list(fixture, 1, NULL, s->count, 0);
    td_judge_ops(fixture, &op, 1);
}
