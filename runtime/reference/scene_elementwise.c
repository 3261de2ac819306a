/* ELEMENTWISE. One row more than is listed is poison, and so is an `out` that is only written. */
#include "reference/judge.h"
#include "reference/scenes.h"

/* Values to `width` from column `first`, with poison before them. */
static td_rows make_rows(td_fixture *fixture, const char *name, td_memory kind, uint32_t count,
                         uint32_t first, uint32_t width, float magnitude)
{
    td_rows rows = td_fixture_rows(fixture, name, kind, count + 1, first + width), values = rows;
    values.span.offset += sizeof(float) * first;
    td_fixture_fill(fixture, values, count, width, magnitude);
    return rows;
}

/* The first row begins with values at which an exponential overflows, and the last has a NaN. */
static void plant_extremes(td_fixture *fixture, const td_elementwise_scene *s, td_rows x)
{
    static const float extremes[] = {0, 95, -95, 1e-12F, 3e4F, -3e4F, 1e20F, -1e20F};
    const uint32_t width = s->formula.broadcasts ? 1 : s->formula.width;
    float *first = td_fixture_row(fixture, x, 0) + s->formula.in_first;
    float *last = td_fixture_row(fixture, x, s->count - 1) + s->formula.in_first;
    if (width > TD_COUNT(extremes))
        memcpy(first, extremes, sizeof(extremes));
    if (s->formula.function == TD_FUNCTION_SOFT_CAP) {
        last[width / 2] = INFINITY;
        last[width - 1] = -INFINITY;
    }
    if (s->count > 1)
        last[width / 3] = NAN;
}

static td_op norm_before(td_fixture *fixture, const td_elementwise_scene *s, const td_op *op)
{
    const uint32_t width = s->formula.width / s->norm_heads;
    td_op norm = {TD_OP_NORM, .max_rows = op->max_rows, .out = op->out,
                  .norm = {.width = width, .epsilon = 1e-6F, .heads = s->norm_heads}};
    norm.in = make_rows(fixture, "heads", TD_MEMORY_DEVICE, s->count, 0, s->formula.width, 2);
    norm.norm.weight = td_fixture_vector(fixture, "weight", TD_MEMORY_WEIGHTS, width, 2);
    return norm;
}

void td_play_elementwise(td_fixture *fixture, const void *argument)
{
    const td_elementwise_scene *s = argument;
    const td_formula *formula = &s->formula;
    const td_memory from = s->is_mapped ? TD_MEMORY_UPLOAD : TD_MEMORY_DEVICE;
    const float magnitude = formula->function == TD_FUNCTION_SOFT_CAP ? 3 * formula->scale : 6;
    td_op op = {TD_OP_ELEMENTWISE, .max_rows = s->count + 1, .elementwise = {*formula}};
    op.out = td_fixture_rows(fixture, "out", s->is_mapped ? TD_MEMORY_READBACK : TD_MEMORY_DEVICE,
                             op.max_rows, formula->width);
    if (s->is_in_place || formula->update != TD_UPDATE_STORE)
        td_fixture_fill(fixture, op.out, s->count, formula->width, magnitude);
    if (!s->is_in_place)
        op.in = make_rows(fixture, "in", from, s->count, formula->in_first,
                          formula->broadcasts ? 1 : formula->width, magnitude);
    if (s->has_other)
        op.elementwise.other =
            make_rows(fixture, "other", from, s->count, formula->other_first, formula->width, 2);
    if (s->has_factor)
        op.elementwise.factor = td_fixture_vector(fixture, "the factor", TD_MEMORY_WEIGHTS, 1, 2);
    plant_extremes(fixture, s, s->is_in_place ? op.out : op.in);
    td_fixture_list(fixture, 1, NULL, s->count, 0);
    if (s->norm_heads)
        td_judge_ops(fixture, (td_op[]){norm_before(fixture, s, &op), op}, 2);
    else
        td_judge_ops(fixture, &op, 1);
}
