/* MATMUL and EMBED in every layout, against f64 sums over the file format's own values. */
/* Devices: scalar cpu vulkan. */
#include "quant/repack.h"
#include "support/rig.h"

/* f32 sums of up to a few thousand terms of size 1 or less, in any order. */
#define SUM_TOLERANCE 2e-5

/* Rounding inputs to int8 moves each by up to 1/254 of its block's largest. The sums here are
 * about 1, and their error is a random walk of those steps with a deviation near 0.003. */
#define INT8_TOLERANCE 0.02

typedef struct weights {
    td_matrix matrix;
    float *values, *bias;
} weights;

/* Writes a file block's d, and any dmin, which follows it. Unpacking shows where they are. */
static void set_factors(const td_format *format, uint8_t *bytes, float d, float dmin)
{
    size_t at = 0;
    for (td_block block = {0}; !block.d; at++) {
        uint8_t probe[2 * TD_MAX_BLOCK] = {0};
        probe[at] = 1;
        format->unpack(probe, &block);
    }
    if (format->layout.factors == TD_FACTORS_POWER)
        bytes[at - 1] = (uint8_t)(td_f32_bits(d) >> 23);
    else
        memcpy(bytes + at - 1, (td_f16[]){td_f16_from_f32(d), td_f16_from_f32(dmin)},
               format->layout.has_min ? 4 : 2);
}

static uint8_t *random_file_bytes(const td_format *format, size_t count, float magnitude)
{
    size_t bytes = td_format_bytes(format, count);
    uint8_t *data = test_alloc(bytes, 1);
    for (size_t i = 0; i < bytes; i++)
        data[i] = (uint8_t)test_below(256);

    const td_layout *layout = &format->layout;
    uint32_t q_bits =
        layout->has_lookup ? 8 - layout->zero / 4 : TD_MIN(layout->low_bits + layout->high_bits, 8);
    float largest_q = (float)(1U << q_bits) * (layout->group ? 64.0F : 1.0F);
    for (uint8_t *block = data; block < data + bytes; block += format->file_block_bytes) {
        float value = test_uniform(-magnitude, magnitude);
        if (layout->kind == TD_LAYOUT_F32)
            memcpy(block, &value, 4);
        else if (layout->kind == TD_LAYOUT_QUANT)
            set_factors(format, block, value / largest_q,
                        test_uniform(-1, 1) * magnitude / largest_q);
        else
            memcpy(block,
                   &(uint16_t){layout->kind == TD_LAYOUT_F16
                                   ? td_f16_from_f32(value)
                                   : (uint16_t)(td_f32_bits(value) >> 16)},
                   2);
    }
    return data;
}

static weights *make_weights(const td_format *format, uint32_t rows, uint32_t cols,
                             uint32_t experts, uint32_t tiles_per_slice)
{
    weights *w = test_alloc(1, sizeof(*w));
    td_matrix *m = &w->matrix;
    *m = (td_matrix){format->layout,  rows, cols, experts, rig_device->info.tile_rows,
                     tiles_per_slice, {{0}}};
    size_t each = (size_t)rows * cols, tile_bytes = td_matrix_tile_bytes(m);
    uint8_t *file = random_file_bytes(format, each * experts, 3 / sqrtf((float)cols));
    w->values = test_alloc(each * experts, sizeof(float));
    w->bias = test_floats((size_t)rows * experts, 1);
    td_format_decode(format, file, each * experts, w->values);

    uint8_t *tiles = test_alloc((size_t)td_matrix_tiles(m) * experts, tile_bytes);
    for (size_t e = 0; e < experts; e++)
        td_repack(format, file + td_format_bytes(format, e * each), rows, cols, m->tile_rows,
                  tiles + e * td_matrix_tiles(m) * tile_bytes);
    for (uint32_t i = 0; i < td_matrix_slices(m); i++)
        m->slices[i] = rig_span(tiles + (size_t)i * tiles_per_slice * tile_bytes,
                                td_matrix_slice_tiles(m, i) * tile_bytes);
    return w;
}

/* Values that int8 with a scale a block holds exactly, so that the tight tolerance applies. */
static float *exact_inputs(size_t rows, size_t cols, float magnitude)
{
    float *x = test_alloc(rows * cols, sizeof(float)), step = 0;
    for (size_t i = 0; i < rows * cols; i++) {
        bool starts_block = i % cols % 32 == 0;
        step = starts_block ? magnitude / (float)(128 << test_below(3)) : step;
        x[i] = step * (starts_block ? 127 : (float)test_below(255) - 127);
    }
    return x;
}

typedef struct matmul_case {
    const char *name;
    uint32_t count, max_rows, rows, blocks, parts;
    uint32_t tiles_per_slice, experts, picks;
    td_gate gate;
    bool has_bias, input_per_pick, mixes_formats, is_inexact;
    float magnitude;
} matmul_case;

static double dot(const weights *w, const float *x, size_t expert, size_t row, bool has_bias)
{
    size_t at = expert * w->matrix.rows + row;
    double sum = has_bias ? w->bias[at] : 0;
    for (size_t col = 0; col < w->matrix.cols; col++)
        sum += (double)w->values[at * w->matrix.cols + col] * x[col];
    return sum;
}

static double gate(td_gate kind, double x)
{
    if (kind == TD_GATE_SILU)
        return x / (1 + exp(-x));
    return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

static void run_case(const matmul_case *c, size_t format_index)
{
    const td_format *format = td_format_at(format_index);
    uint32_t cols = c->mixes_formats ? 256
                    : format->unpack ? c->blocks * format->file_block
                                     : c->blocks * 29;
    uint32_t picks = TD_MAX(c->picks, 1), inputs_a_row = c->input_per_pick ? picks : 1;
    uint32_t width = c->gate ? c->rows : c->rows * c->parts, outputs = c->count * picks;
    size_t input_rows = (size_t)c->max_rows * inputs_a_row;
    float magnitude = fmaxf(c->magnitude, 1);
    float *x = c->is_inexact ? test_floats(input_rows * cols, 1)
                             : exact_inputs(input_rows, cols, magnitude);

    td_op op = {TD_OP_MATMUL,
                .max_rows = c->max_rows,
                .in = rig_rows(x, input_rows, cols),
                .out = rig_rows(NULL, (size_t)c->max_rows * picks, width),
                .scratch = rig_span(NULL, td_matmul_scratch_bytes((uint32_t)input_rows, cols)),
                .matmul = {.part_count = c->parts,
                           .gate = c->gate,
                           .picks = c->picks,
                           .input_per_pick = c->input_per_pick}};
    weights *parts[TD_MAX_PARTS] = {0};
    for (size_t i = 0; i < c->parts; i++) {
        const td_format *other = td_format_at((format_index + 3 * i) % 16);
        parts[i] =
            make_weights(c->mixes_formats ? other : format, c->rows, cols, TD_MAX(c->experts, 1),
                         c->tiles_per_slice ? c->tiles_per_slice : 1000);
        op.matmul.parts[i].matrix = &parts[i]->matrix;
        if (c->has_bias)
            op.matmul.parts[i].bias =
                rig_span(parts[i]->bias, sizeof(float) * c->rows * parts[i]->matrix.experts);
    }
    uint32_t *map = test_alloc((size_t)c->max_rows * picks, 4);
    for (uint32_t i = 0; c->experts && i < outputs; i++)
        map[i] = test_below(c->experts);
    if (c->experts)
        op.matmul.expert_map = rig_span(map, (size_t)c->max_rows * picks * 4);
    rig_table_begin(c->count, NULL, 0);
    rig_run(op);

    double *want = test_alloc((size_t)outputs * width, sizeof(double));
    for (size_t i = 0; i < (size_t)outputs * width; i++) {
        size_t row = i / width, col = i % width;
        const float *in = x + row / (picks / inputs_a_row) * cols;
        want[i] = dot(parts[col / c->rows], in, map[row], col % c->rows, c->has_bias);
        if (c->gate && parts[1])
            want[i] = gate(c->gate, want[i]) * dot(parts[1], in, map[row], col, c->has_bias);
    }
    char name[128];
    snprintf(name, sizeof(name), "%s, %s", format->name, c->name);
    rig_expect(name, op.out, want, outputs, width,
               c->is_inexact && format->unpack ? INT8_TOLERANCE : SUM_TOLERANCE * magnitude);
    rig_reset(NULL);
}

static void test_matmul(void **state)
{
    (void)state;
    static const matmul_case cases[] = {
        {"one row", .count = 1, .max_rows = 1, .rows = 48, .blocks = 9, .parts = 1},
        {"the smallest", .count = 1, .max_rows = 1, .rows = 1, .blocks = 1, .parts = 1},
        {"two rows of four", .count = 2, .max_rows = 4, .rows = 37, .blocks = 2, .parts = 1},
        {"three parts with biases", .count = 3, .max_rows = 4, .rows = 21, .blocks = 3, .parts = 3,
         .has_bias = true},
        {"a ragged last batch", .count = 13, .max_rows = 32, .rows = 100, .blocks = 4, .parts = 1},
        {"many items", .count = 4, .max_rows = 8, .rows = 700, .blocks = 10, .parts = 1},
        {"slices", .count = 9, .max_rows = 16, .rows = 150, .blocks = 1, .parts = 2,
         .tiles_per_slice = 3},
        {"SiLU gate", .count = 5, .max_rows = 8, .rows = 43, .blocks = 2, .parts = 2,
         .gate = TD_GATE_SILU, .has_bias = true},
        {"GELU gate, sliced", .count = 1, .max_rows = 1, .rows = 70, .blocks = 2, .parts = 2,
         .gate = TD_GATE_GELU, .tiles_per_slice = 2},
        {"mixed formats", .count = 1, .max_rows = 1, .rows = 19, .parts = 3, .mixes_formats = true},
        {"experts across slices", .count = 3, .max_rows = 4, .rows = 35, .blocks = 2, .parts = 2,
         .gate = TD_GATE_SILU, .experts = 5, .picks = 2, .tiles_per_slice = 4, .has_bias = true},
        {"an input for each pick", .count = 2, .max_rows = 2, .rows = 18, .blocks = 1, .parts = 1,
         .experts = 4, .picks = 3, .input_per_pick = true},
        {"inputs beyond f16", .count = 2, .max_rows = 4, .rows = 16, .blocks = 2, .parts = 1,
         .magnitude = 131072},
        {"any inputs", .count = 6, .max_rows = 8, .rows = 32, .blocks = 4, .parts = 1,
         .is_inexact = true},
    };
    for (size_t format = 0; td_format_at(format); format++) {
        for (size_t i = 0; i < TD_COUNT(cases); i++)
            run_case(&cases[i], format);
    }
}

/* The 16-bit sums of the AVX2 kernels are at their limit when every weight and input is. */
static void test_extreme_blocks(void **state)
{
    (void)state;
    for (size_t index = 0; td_format_at(index); index++) {
        const td_format *format = td_format_at(index);
        for (int fill = 0; format->unpack && fill < 4; fill++) {
            uint8_t file[512], *tile = test_alloc(16, 512);
            float values[256], x[512];
            memset(file, (int[]){0x00, 0xff, 0x80, 0x77}[fill], sizeof(file));
            for (size_t at = 0; at < td_format_bytes(format, 256); at += format->file_block_bytes) {
                memset(file + at + 192, 0x80,
                       format->layout.high_bits == 2 ? 16 : 0); /* Q6_K's scales */
                set_factors(format, file + at, 0x1p-11F, 0x1p-12F);
            }
            td_format_decode(format, file, 256, values);
            double want[2] = {0};
            for (size_t i = 0; i < 512; i++) {
                x[i] = i < 256 ? 127 : -127;
                want[i / 256] += (double)values[i % 256] * x[i];
            }
            td_matrix m = {format->layout, 1, 256, 1, rig_device->info.tile_rows, 1, {{0}}};
            td_repack(format, file, 1, 256, m.tile_rows, tile);
            m.slices[0] = rig_span(tile, td_matrix_tile_bytes(&m));
            td_op op = {TD_OP_MATMUL,
                        .max_rows = 2,
                        .in = rig_rows(x, 2, 256),
                        .out = rig_rows(NULL, 2, 1),
                        .scratch = rig_span(NULL, td_matmul_scratch_bytes(2, 256)),
                        .matmul = {.parts = {{.matrix = &m}}, .part_count = 1}};
            rig_table_begin(2, NULL, 0);
            rig_run(op);
            rig_expect(format->name, op.out, want, 2, 1, SUM_TOLERANCE);
            rig_reset(NULL);
        }
    }
}

static void test_embed(void **state)
{
    (void)state;
    const uint32_t records[][TD_EMBED_WORDS] = {
        {0, 0}, {69, 0}, {TD_NONE, 1}, {33, 2}, {TD_NONE, 2}};
    const uint32_t slots[] = {5, 47, TD_NONE}, tokens[] = {0, 69, 47, 33, TD_NONE};
    for (size_t index = 0; td_format_at(index); index++) {
        const td_format *format = td_format_at(index);
        uint32_t cols = format->unpack ? 768 : 515;
        weights *w = make_weights(format, 70, cols, 1, 2);
        td_op op = {TD_OP_EMBED, .max_rows = 8, .out = rig_rows(NULL, 8, cols),
                    .embed = {&w->matrix, rig_span(slots, sizeof(slots)), 2.5F}};
        rig_table_begin(5, records[0], TD_EMBED_WORDS);
        rig_run(op);

        double *want = test_alloc(5 * (size_t)cols, sizeof(double));
        for (size_t i = 0; i < 4 * (size_t)cols; i++)
            want[i] = 2.5 * w->values[(size_t)tokens[i / cols] * cols + i % cols];
        rig_expect(format->name, op.out, want, 5, cols, 2e-7);
        rig_reset(NULL);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_matmul, rig_reset),
        cmocka_unit_test_teardown(test_extreme_blocks, rig_reset),
        cmocka_unit_test_teardown(test_embed, rig_reset),
    };
    return rig_main(argc, argv, tests, TD_COUNT(tests));
}
