#include <math.h>

#include "reference/judge.h"
#include "reference/matrix.h"
#include "reference/scenes.h"

/* What one work-group may leave when the columns are split. */
#define PARTIAL_SUM_BYTES (32 * TD_KIB)

/* Each run of 32 is whole steps of a power of two, and reaches 127 of them; some runs are zero.
 * The step changes only between blocks, which may share one int8 scale. */
static void fill_exactly(td_fixture *fixture, float *x, size_t cols, size_t block, float magnitude)
{
    float step = 0;
    for (size_t col = 0; col < cols; col += 32) {
        uint32_t count = (uint32_t)TD_MIN(32, cols - col), peak = td_fixture_below(fixture, count);
        step = col % block ? step : magnitude / (float)(128 << td_fixture_below(fixture, 3));
        bool is_zero = cols > 64 && col + 32 < cols && td_fixture_below(fixture, 16) == 0;
        for (size_t i = 0; i < count; i++) {
            float level = (float)td_fixture_below(fixture, 255) - 127;
            x[col + i] = is_zero ? 0 : step * (i == peak ? copysignf(127, level) : level);
        }
    }
}

static void fill_input(td_fixture *fixture, td_inputs kind, const td_matmul_op *matmul, size_t row,
                       float *x)
{
    static const float far[] = {0x1p17F, 1, 0x1p-24F};
    const td_known_matrix *first = (const td_known_matrix *)matmul->parts[0].matrix;
    size_t cols = first->matrix.cols, block = 32;
    for (size_t i = 0; i < matmul->part_count; i++)
        block = TD_MAX(block, matmul->parts[i].matrix->layout.block);
    float magnitude = kind == TD_INPUTS_LARGE ? 128.0F : kind == TD_INPUTS_MIDDLING ? 32.0F : 1.0F;
    fill_exactly(fixture, x, cols, block, kind == TD_INPUTS_FAR ? far[row % 3] : magnitude);
    for (size_t col = 0; col < cols; col++) {
        if (kind == TD_INPUTS_ANY || kind == TD_INPUTS_OUTLIER)
            x[col] = td_fixture_uniform(fixture, 1 / (float)(1 + (col / 32 + row) % 3));
        else if (kind == TD_INPUTS_ALIGNED)
            x[col] = copysignf(x[col], first->values[row % first->matrix.rows * cols + col]);
        else if (kind == TD_INPUTS_SATURATED)
            x[col] = row % 2 ? -127 : 127;
    }
    if (kind == TD_INPUTS_OUTLIER)
        x[td_fixture_below(fixture, (uint32_t)cols)] = -68706;
    if (kind == TD_INPUTS_SPOILT && row % 3 != 1)
        x[td_fixture_below(fixture, (uint32_t)cols)] = row % 3 ? -INFINITY : NAN;
}

/* A row's experts differ, as ROUTE's do. */
static void pick_experts(td_fixture *fixture, const td_matmul_scene *scene, uint32_t *picks)
{
    uint32_t first = scene->is_skewed ? 1 : 0, choices = scene->experts - 2 * first;
    const uint32_t *order = td_fixture_shuffle(fixture, choices);
    picks[0] = scene->experts - 1;
    for (uint32_t p = first; p < scene->picks; p++)
        picks[p] = first + order[p - first];
}

/* Past the listed rows, the inputs and the expert map are poison. */
static void deal(td_fixture *fixture, const td_matmul_scene *scene, const td_op *op, uint32_t count)
{
    const td_matmul_op *matmul = &op->matmul;
    uint32_t *in = td_fixture_image(fixture, op->in.span);
    for (size_t i = 0; i < op->in.span.size / 4; i++)
        in[i] = TD_POISON;
    float *x = td_fixture_alloc(fixture, op->in.stride, sizeof(float));
    for (size_t row = 0; row < (size_t)count * td_matmul_inputs(matmul); row++) {
        fill_input(fixture, scene->inputs, matmul, row, x);
        memcpy(in + row * op->in.stride, x, sizeof(float) * matmul->parts[0].matrix->cols);
    }
    uint32_t *map = scene->experts ? td_fixture_image(fixture, matmul->expert_map) : NULL;
    for (size_t i = 0; map && i < (size_t)op->max_rows * scene->picks; i++)
        map[i] = TD_POISON;
    for (size_t row = 0; map && row < count; row++)
        pick_experts(fixture, scene, map + row * scene->picks);
    td_fixture_list(fixture, 1, NULL, count, 0);
}

/* Each row is one byte throughout, so that narrow integer sums reach their limits. */
static const uint8_t *saturated_weights(td_fixture *fixture, const td_format *format,
                                        td_matrix_shape shape)
{
    static const uint8_t fills[] = {0x00, 0xff, 0x80, 0x77};
    if (!format->unpack)
        td_fixture_end(fixture, TD_VERDICT_SKIPPED, "the format is not quantised");
    size_t row_bytes = td_format_bytes(format, shape.cols);
    uint8_t *file = td_fixture_alloc(fixture, shape.rows, row_bytes);
    for (size_t row = 0; row < shape.rows; row++)
        memcpy(file + row * row_bytes,
               td_uniform_weights(fixture, format, shape.cols, fills[row % 4]), row_bytes);
    return file;
}

static const td_format *format_of(const td_matmul_scene *scene, size_t part)
{
    return scene->formats[part] ? scene->formats[part] : scene->formats[0];
}

static void make_parts(td_fixture *fixture, const td_matmul_scene *scene, td_matmul_op *matmul)
{
    td_matrix_shape shape = {0, scene->cols, scene->experts, scene->tiles_per_slice};
    for (size_t i = 0; i < TD_MAX_PARTS && scene->rows[i]; i++, matmul->part_count++)
        shape.cols = TD_ROUND_UP(shape.cols, format_of(scene, i)->file_block);
    uint64_t bytes = 0;
    for (size_t i = 0; i < matmul->part_count; i++) {
        shape.rows = scene->rows[i];
        bytes += td_fixture_matrix_bytes(fixture, format_of(scene, i), shape);
    }
    if (scene->is_packed)
        td_fixture_pack(fixture, TD_MEMORY_WEIGHTS, bytes);

    for (size_t i = 0; i < matmul->part_count; i++) {
        const td_format *format = format_of(scene, i);
        shape.rows = scene->rows[i];
        const uint8_t *file =
            scene->inputs == TD_INPUTS_SATURATED ? saturated_weights(fixture, format, shape) : NULL;
        matmul->parts[i].matrix = &td_fixture_matrix(fixture, format, shape, file)->matrix;
        if (scene->has_bias)
            matmul->parts[i].bias = td_fixture_vector(fixture, "a bias", TD_MEMORY_WEIGHTS,
                                                      shape.rows * TD_MAX(scene->experts, 1), 1);
    }
}

typedef struct kept_limits {
    td_device *dev;
    td_kernel_limits limits;
} kept_limits;

static void restore_limits(void *object)
{
    const kept_limits *kept = object;
    kept->dev->info.limits = kept->limits;
}

static void pretend_compute_units(td_fixture *fixture, uint32_t count)
{
    kept_limits *kept = td_fixture_alloc(fixture, 1, sizeof(*kept));
    *kept = (kept_limits){fixture->dev, fixture->dev->info.limits};
    td_fixture_own(fixture, kept, restore_limits);
    fixture->dev->info.limits.compute_units = count;
}

void td_play_matmul(td_fixture *fixture, const void *argument)
{
    const td_matmul_scene *scene = argument;
    td_op op = {TD_OP_MATMUL, .max_rows = scene->max_rows,
                .matmul = {.gate = scene->gate,
                           .picks = scene->picks,
                           .input_per_pick = scene->input_per_pick}};
    if (scene->compute_units)
        pretend_compute_units(fixture, scene->compute_units);
    make_parts(fixture, scene, &op.matmul);
    if (scene->experts)
        op.matmul.expert_map = td_fixture_span(fixture, "the expert map", TD_MEMORY_DEVICE,
                                               sizeof(uint32_t) * op.max_rows * scene->picks);

    uint32_t cols = op.matmul.parts[0].matrix->cols;
    uint32_t width = scene->rows[0] + (scene->gate ? 0 : scene->rows[1] + scene->rows[2]);
    uint32_t inputs = op.max_rows * td_matmul_inputs(&op.matmul);
    uint32_t outputs = op.max_rows * td_matmul_outputs(&op.matmul);
    uint64_t scratch_bytes = td_matmul_scratch_bytes(inputs, cols);
    if (scene->compute_units > 1)
        scratch_bytes += (uint64_t)scene->compute_units * PARTIAL_SUM_BYTES;
    if (scene->experts)
        scratch_bytes += td_matmul_sort_bytes(outputs);
    if (scene->is_packed)
        td_fixture_pack(fixture, TD_MEMORY_DEVICE,
                        sizeof(float) * (inputs * (cols + 3) + outputs * (width + 3)) +
                            scratch_bytes + 4 * TD_SPAN_ALIGN);
    op.in = td_fixture_rows(fixture, "in", scene->is_mapped ? TD_MEMORY_UPLOAD : TD_MEMORY_DEVICE,
                            inputs, cols);
    op.scratch = td_fixture_scratch(fixture, scratch_bytes);
    op.out = td_fixture_rows(
        fixture, "out", scene->is_mapped ? TD_MEMORY_READBACK : TD_MEMORY_DEVICE, outputs, width);

    deal(fixture, scene, &op, scene->count);
    td_program *program = td_judge_ops(fixture, &op, 1);
    for (size_t i = 0; scene->replays && i < 2; i++) {
        deal(fixture, scene, &op, i ? 1 : op.max_rows);
        td_judge_step(fixture, program, &op, 1);
    }
}
