/* Runs of ops that a GPU may do in one dispatch. The whole run is one program, and every op in it
 * writes rows of its own, so each result of a fused dispatch is judged. */
#include <math.h>

#include "reference/judge.h"
#include "reference/matrix.h"
#include "reference/scenes.h"

#define EPSILON 0.01F
#define MAX_OPS 8U

typedef struct builder {
    td_fixture *fixture;
    const td_folds_scene *scene;
    td_span scratch;
    td_op ops[MAX_OPS];
    size_t count;
} builder;

/* `each` for every row of the scene. */
static td_rows make_rows(builder *b, const char *name, uint32_t each, uint32_t width)
{
    return td_fixture_rows(b->fixture, name, TD_MEMORY_DEVICE, b->scene->max_rows * each, width);
}

static td_rows add(builder *b, td_op op)
{
    op.max_rows = b->scene->max_rows;
    op.scratch = b->scratch;
    b->ops[b->count++] = op;
    return op.out;
}

/* Each row has another size, so that one's factor is wrong for the next. The second has a NaN. */
static td_rows make_residual(builder *b)
{
    const td_folds_scene *s = b->scene;
    td_rows residual = make_rows(b, "the residual", 1, s->width);
    td_fixture_fill(b->fixture, residual, s->count, s->width, 1);
    for (uint32_t row = 0; row < s->count; row++) {
        for (uint32_t col = 0; col < s->width; col++)
            td_fixture_row(b->fixture, residual, row)[col] *= (float)(1 + row % 5 * 3);
    }
    if (s->count > 2)
        td_fixture_row(b->fixture, residual, 1)[s->width / 2] = NAN;
    return residual;
}

static td_rows add_norm(builder *b, td_rows residual, td_rows delta)
{
    uint32_t width = b->scene->width;
    td_span weight = td_fixture_vector(b->fixture, "a norm", TD_MEMORY_WEIGHTS, width, 1.5F);
    return add(b, (td_op){TD_OP_NORM, .in = residual, .out = make_rows(b, "normed", 1, width),
                          .norm = {delta, weight, width, EPSILON}});
}

/* All of `matmul`'s parts have that shape. */
static td_rows add_matmul(builder *b, td_rows in, td_matmul_op matmul, const td_format *format,
                          td_matrix_shape shape)
{
    for (size_t i = 0; i < matmul.part_count; i++) {
        matmul.parts[i].matrix = &td_fixture_matrix(b->fixture, format, shape, NULL)->matrix;
        if (b->scene->has_bias)
            matmul.parts[i].bias = td_fixture_vector(b->fixture, "a bias", TD_MEMORY_WEIGHTS,
                                                     shape.rows * shape.experts, 1);
    }
    uint32_t width = matmul.gate ? shape.rows : shape.rows * matmul.part_count;
    td_rows out = make_rows(b, "a product", td_matmul_outputs(&matmul), width);
    return add(b, (td_op){TD_OP_MATMUL, .in = in, .out = out, .matmul = matmul});
}

static td_rows make_inputs(builder *b, uint32_t each)
{
    td_rows in = make_rows(b, "in", each, b->scene->inner_width);
    td_fixture_fill(b->fixture, in, b->scene->count * each, b->scene->inner_width, 1);
    return in;
}

/* MATMUL, NORM and MATMUL: the end of one branch of a layer, and the start of the next. */
static void add_branches(builder *b)
{
    const td_folds_scene *s = b->scene;
    td_rows delta = add_matmul(b, make_inputs(b, 1), (td_matmul_op){.part_count = 1}, s->format,
                               (td_matrix_shape){s->width, s->inner_width, 1});
    td_matmul_op next = {.part_count = s->gate ? 2 : 3, .gate = s->gate};
    add_matmul(b, add_norm(b, make_residual(b), delta), next, s->format,
               (td_matrix_shape){s->next_rows, s->width, 1});
}

/* NORM, a router of f32 and ROUTE; then the experts' last MATMUL, COMBINE and NORM. */
static void add_mixture(builder *b)
{
    const td_folds_scene *s = b->scene;
    td_rows residual = make_residual(b);
    td_rows logits =
        add_matmul(b, add_norm(b, residual, (td_rows){0}), (td_matmul_op){.part_count = 1},
                   td_format_by_name("F32"), (td_matrix_shape){s->experts, s->width, 1});
    uint64_t bytes = sizeof(uint32_t) * s->max_rows * s->picks;
    td_route_op route = {s->experts, s->picks, .renormalise = true};
    route.expert_map = td_fixture_span(b->fixture, "the expert map", TD_MEMORY_DEVICE, bytes);
    route.weights = td_fixture_span(b->fixture, "the experts' weights", TD_MEMORY_DEVICE, bytes);
    add(b, (td_op){TD_OP_ROUTE, .in = logits, .route = route});
    if (!s->inner_width)
        return;

    td_matmul_op down = {
        .part_count = 1, .expert_map = route.expert_map, .picks = s->picks, .input_per_pick = true};
    td_rows picked = add_matmul(b, make_inputs(b, s->picks), down, s->format,
                                (td_matrix_shape){s->width, s->inner_width, s->experts});
    td_rows delta =
        add(b, (td_op){TD_OP_COMBINE, .in = picked, .out = make_rows(b, "combined", 1, s->width),
                       .combine = {route.weights, s->picks, s->width}});
    add_norm(b, residual, delta);
}

void td_play_folds(td_fixture *fixture, const void *argument)
{
    const td_folds_scene *s = argument;
    builder *b = td_fixture_alloc(fixture, 1, sizeof(*b));
    *b = (builder){fixture, s};
    uint32_t inputs = s->max_rows * TD_MAX(s->picks, 1);
    uint64_t scratch_bytes = td_matmul_scratch_bytes(inputs, TD_MAX(s->width, s->inner_width));
    if (s->experts && s->inner_width)
        scratch_bytes += td_matmul_sort_bytes(inputs);
    b->scratch = td_fixture_scratch(fixture, scratch_bytes);
    td_fixture_list(fixture, 1, NULL, s->count, 0);
    if (s->experts) {
        add_mixture(b);
    } else {
        /* One dispatch takes several parts only if they lie in one buffer. */
        td_matrix_shape all = {3 * (s->next_rows + 32) + s->inner_width, s->width, 1};
        td_fixture_pack(fixture, TD_MEMORY_WEIGHTS,
                        2 * td_fixture_matrix_bytes(fixture, s->format, all));
        add_branches(b);
    }
    td_judge_ops(fixture, b->ops, b->count);
}
