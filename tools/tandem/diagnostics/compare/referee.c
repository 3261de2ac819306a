/* The references (reference/judge.h) read an op's inputs from a fixture's image, and its outputs
 * from the fixture's result. So the state after the op is sent to a device and fetched again, which
 * makes it the result, and the state before the op then becomes the image.
 *
 * They also need the weights as floats, from the model's files. A whole matrix of those would take
 * gigabytes and, in f64, minutes. So a MATMUL is judged on some of its matrices' rows: those at
 * which the two devices differ most. A fault that is everywhere shows in any rows, and a local one
 * brings its rows to the top. */
#include "diagnostics/compare/referee.h"

#include <math.h>
#include <stdlib.h>

#include "base/half.h"
#include "reference/judge.h"
#include "reference/matrix.h"
#include "weights/chunks.h"
#include "weights/strips.h"

/* Of one MATMUL: 256 rows of a large model's, and all of a tiny one's. */
#define JUDGED_WEIGHTS ((size_t)1 << 20)

/* A matrix of which rows are read as they are wanted. */
typedef struct sparse_matrix {
    td_known_matrix known;
    const float **rows;
    const td_source *source;
    const td_format *format; /* on the devices; not the file's under --quantize */
} sparse_matrix;

/* A row of a matrix, counted over its experts. */
typedef struct suspect {
    float distance;
    uint32_t part, row;
} suspect;

typedef struct hearing {
    const compare_side *host;
    const compare_case *c;
    td_device
        *judged; /* stands for the device under test, of which the references want only info */
} hearing;

static const compare_op *op_of(const compare_case *c)
{
    return &c->range.script->ops[c->range.first];
}

static size_t weight_index(const td_weights *weights, td_role role, uint32_t layer)
{
    return (size_t)(td_weights_find(weights, role, layer) - weights->of);
}

/* A copy of the op's own weights, whose vectors lie in the fixture. */
static td_weights *stage_weights(td_fixture *fixture, const td_weights *loaded,
                                 const compare_op *op)
{
    td_weights *staged = td_fixture_alloc(
        fixture, 1, sizeof(*staged) + loaded->model->source_count * sizeof(td_weight));
    staged->model = loaded->model;
    for (td_role role = op->node->first_role; role <= op->node->last_role; role++) {
        td_weight_chunk chunk = {.index = weight_index(loaded, role, op->segment->layer)};
        td_weight *weight = &staged->of[chunk.index];
        *weight = loaded->of[chunk.index];
        if (!weight->vector.size)
            continue;
        weight->vector =
            td_fixture_span(fixture, "weights", TD_MEMORY_WEIGHTS, weight->vector.size);
        void *scratch =
            td_fixture_alloc(fixture, td_weight_chunk_scratch_bytes(loaded, &chunk) + 1, 1);
        td_fixture_must(fixture, td_weight_chunk_read(loaded, &chunk, scratch,
                                                      td_fixture_image(fixture, weight->vector),
                                                      &fixture->outcome->why));
    }
    return staged;
}

static sparse_matrix *make_sparse(td_fixture *fixture, const td_weights *weights, td_role role,
                                  uint32_t layer)
{
    size_t index = weight_index(weights, role, layer);
    const td_matrix *matrix = &weights->of[index].matrix;
    sparse_matrix *m = td_fixture_alloc(fixture, 1, sizeof(*m));
    m->rows = td_fixture_alloc(fixture, (size_t)matrix->rows * matrix->experts, sizeof(*m->rows));
    m->known = (td_known_matrix){.matrix = *matrix, .rows = m->rows};
    m->source = &weights->model->sources[index];
    m->format = weights->of[index].format;
    return m;
}

static void read_row(td_fixture *fixture, sparse_matrix *m, uint32_t row)
{
    if (m->rows[row])
        return;
    const td_matrix *matrix = &m->known.matrix;
    td_strip_rows one = {m->source->matrices[row / matrix->rows], row % matrix->rows, 1,
                         matrix->cols};
    float *values = td_fixture_alloc(fixture, matrix->cols, sizeof(*values));
    uint8_t *scratch = td_fixture_alloc(fixture, td_strip_decode_scratch_bytes(one), 1);
    td_fixture_must(fixture, td_strip_decode_row(one, scratch, values, &fixture->outcome->why));
    if (m->format != one.strip.tensor->format) {
        td_format_encode(m->format, values, matrix->cols, scratch);
        td_format_decode(m->format, scratch, matrix->cols, values);
    }
    m->rows[row] = values;
}

static void know_embedding(td_fixture *fixture, const compare_case *c, const td_weights *weights,
                           td_embed_op *embed)
{
    sparse_matrix *m = make_sparse(fixture, weights, op_of(c)->node->first_role, 0);
    const uint32_t *records = td_table_records(&c->range.step->table, TD_LIST_EMBED);
    for (size_t row = 0; row < c->range.step->rows; row++)
        read_row(fixture, m, records[row * TD_EMBED_WORDS + TD_EMBED_TOKEN]);
    embed->matrix = &m->known.matrix;
}

static int most_distant_first(const void *left, const void *right)
{
    const suspect *a = left, *b = right;
    if (a->distance != b->distance)
        return a->distance > b->distance ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

/* As a share of the largest in the second device's row. It is never 0, which marks what no output
 * uses. A number against one that is not is as distant as can be. */
static void measure_distances(const uint32_t *got, const uint32_t *other, size_t width,
                              suspect *suspects)
{
    float largest = 0x1p-100F;
    for (size_t col = 0; col < width; col++)
        largest = fmaxf(largest, fabsf(td_f32_from_bits(other[col])));
    for (size_t col = 0; col < width; col++) {
        float a = td_f32_from_bits(got[col]), b = td_f32_from_bits(other[col]);
        float distance = isfinite(a) == isfinite(b) ? fabsf(a - b) / largest : INFINITY;
        suspects[col].distance = fmaxf(suspects[col].distance, fmaxf(distance, 0x1p-100F));
    }
}

/* Each expert's output columns, the most distant first. */
static suspect *rank_suspects(td_fixture *fixture, const compare_case *c, const td_op *op,
                              size_t *count)
{
    const td_matmul_op *matmul = &op->matmul;
    uint32_t experts = matmul->parts[0].matrix->experts,
             parts = matmul->gate ? 1 : matmul->part_count;
    size_t width = 0;
    for (uint32_t part = 0; part < parts; part++)
        width += matmul->parts[part].matrix->rows;
    *count = width * experts;
    suspect *suspects = td_fixture_alloc(fixture, *count, sizeof(*suspects)), *next = suspects;
    for (uint32_t i = 0; i < experts * parts; i++) {
        uint32_t rows = matmul->parts[i % parts].matrix->rows;
        for (uint32_t row = 0; row < rows; row++)
            *next++ = (suspect){.part = i % parts, .row = i / parts * rows + row};
    }

    td_activation out = op_of(c)->node->out;
    size_t rows =
        (size_t)*td_table_count(&c->range.step->table, op->list) * td_matmul_outputs(matmul);
    for (size_t row = 0; row < rows; row++) {
        size_t expert =
            matmul->expert_map.buffer ? c->before->pieces[COMPARE_EXPERT_MAP]->words[row] : 0;
        size_t at = row * op->out.stride;
        measure_distances(c->got->pieces[out]->words + at, c->other->pieces[out]->words + at, width,
                          suspects + expert * width);
    }
    qsort(suspects, *count, sizeof(*suspects), most_distant_first);
    return suspects;
}

static void know_matrices(td_fixture *fixture, const compare_case *c, const td_weights *weights,
                          td_op *op)
{
    td_matmul_op *matmul = &op->matmul;
    const uint32_t part_count = matmul->part_count;
    sparse_matrix *parts[TD_MAX_PARTS] = {0};
    for (uint32_t i = 0; i < part_count; i++) {
        parts[i] =
            make_sparse(fixture, weights, op_of(c)->node->first_role + i, op_of(c)->segment->layer);
        matmul->parts[i].matrix = &parts[i]->known.matrix;
    }
    size_t count;
    const suspect *suspects = rank_suspects(fixture, c, op, &count);
    count = TD_MIN(count, JUDGED_WEIGHTS / matmul->parts[0].matrix->cols + 1);
    for (const suspect *s = suspects; s < suspects + count && s->distance > 0; s++) {
        for (uint32_t i = 0; i < part_count; i++) {
            if (i == s->part || matmul->gate)
                read_row(fixture, parts[i], s->row);
        }
    }
}

static void play_hearing(td_fixture *fixture, const void *argument)
{
    const hearing *h = argument;
    const compare_case *c = h->c;
    const compare_bench *bench = compare_bench_make(fixture, c->range);
    td_weights *weights = stage_weights(fixture, h->host->weights[op_of(c)->part % 2], op_of(c));
    size_t count;
    td_op *op = compare_bench_ops(bench, (td_weights *[]){weights, weights}, &count);
    if (op->kind == TD_OP_EMBED)
        know_embedding(fixture, c, weights, &op->embed);
    if (op->kind == TD_OP_MATMUL)
        know_matrices(fixture, c, weights, op);

    compare_bench_set(bench, c->got);
    td_fixture_download(fixture, td_fixture_upload(fixture));
    compare_bench_set(bench, c->before);
    fixture->dev = h->judged;
    td_judge_result(fixture, op, count);
}

td_outcome compare_judge(const compare_side *host, const compare_case *c)
{
    td_device judged = {.info = c->info};
    td_outcome outcome;
    td_fixture_try(host->dev, 1, play_hearing, &(hearing){host, c, &judged}, &outcome);
    return outcome;
}
