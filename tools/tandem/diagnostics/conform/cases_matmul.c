/* MATMUL and EMBED. A GPU compiles a kernel for each format and size of batch, so every format is
 * tried in one size, and the shapes in three formats. */
#include "diagnostics/conform/suite.h"
#include "reference/judge.h"
#include "reference/matrix.h"

typedef struct named_matmul {
    const char *name;
    td_matmul_scene scene;
} named_matmul;

/* clang-format off */
static const named_matmul in_every_format[] = {
    /*                          count  max  rows        cols */
    {"the smallest",            {  1,   8, {1},            1}},
    {"three parts with biases", {  3,   8, {21, 9, 17},  285, .has_bias = true}},
    {"neighbours in slices",    {  5,   8, {40, 9, 17},  256, .tiles_per_slice = 2, .is_packed = true}},
    {"eight rows gated",        {  8,   8, {43, 43},     256, TD_GATE_SILU, .has_bias = true}},
    {"ragged edges",            {  7,   8, {70},         288}},
    {"any inputs",              {  2,   8, {32},         512, .inputs = TD_INPUTS_ANY}},
    {"inputs beyond f16",       {  6,   8, {16},          64, .inputs = TD_INPUTS_FAR}},
    {"inputs that are NaN",     {  5,   8, {16},          64, .inputs = TD_INPUTS_SPOILT}},
    {"a sum that only grows",   {  4,   8, {4},         4096, .inputs = TD_INPUTS_ALIGNED}},
    {"saturated",               {  2,   8, {4},          256, .inputs = TD_INPUTS_SATURATED}},
};

/* In every format too, except on a software driver, whose compiler is too slow. */
static const named_matmul sizes[] = {
    {"one row",                 {  1,   1, {48},        2080}},
    {"three rows",              {  3,   4, {21, 9},      288, .has_bias = true}},
    {"a ragged batch",          { 37,  64, {70},         288}},
    {"a large batch",           { 70, 128, {20},          96}},
    {"a batch beyond f16",      { 17,  32, {16},          64, .inputs = TD_INPUTS_FAR}},
    {"experts across slices",   {  3,   4, {35, 35},      64, TD_GATE_SILU, .tiles_per_slice = 4,
                                 .experts = 5, .picks = 2, .has_bias = true}},
};

static const named_matmul shapes[] = {
    {"two rows of four",        {  2,   4, {37},          58}},
    {"five rows of eight",      {  5,   8, {130},        800}},
    {"one row of many",         {  1, 128, {33},          96}},
    {"nine rows",               {  9,  16, {17},         160}},
    {"a whole small tile",      { 16,  16, {64},         128}},
    {"a whole large tile",      {128, 128, {128},         64}},
    {"past a large tile",       {129, 256, {131},         96}},
    {"a full step",             {512, 512, {20},          32}},
    {"a bucket of seven",       {  7,   7, {19},          64}},
    {"many outputs",            {  4,   8, {700},        290}},
    {"narrow and long",         {  1,   1, {5},        14336}},
    {"narrow and long batch",   { 19,  32, {18},        4350, .has_bias = true}},
    {"split batch",             { 13,  16, {40, 9},     1120, .compute_units = 12, .has_bias = true,
                                 .is_packed = true}},
    {"split gated batch",       { 35,  64, {20, 20},     800, TD_GATE_SILU, .compute_units = 3,
                                 .has_bias = true, .is_packed = true}},
    {"split gate apart",        { 18,  32, {20, 20},     512, TD_GATE_GELU, .compute_units = 2,
                                 .tiles_per_slice = 1, .replays = true}},
    {"slices",                  {  9,  16, {150, 150},    29, .tiles_per_slice = 3}},
    {"slices of a batch",       { 33,  64, {200},         64, .tiles_per_slice = 5}},
    {"gelu sliced",             {  1,   1, {70, 70},      58, TD_GATE_GELU, .tiles_per_slice = 2}},
    {"gelu batch",              { 35,  64, {67, 67},      64, TD_GATE_GELU, .has_bias = true}},
    {"silu far from zero",      {  3,   4, {40, 40},      64, TD_GATE_SILU, TD_INPUTS_LARGE}},
    {"gelu far from zero",      { 20,  32, {24, 24},      64, TD_GATE_GELU, TD_INPUTS_LARGE}},
    {"clamped",                 {  3,   4, {40, 40},      64, TD_GATE_CLAMPED, TD_INPUTS_MIDDLING,
                                 .has_bias = true}},
    {"NaN in a clamped batch",  { 20,  32, {24, 24},      64, TD_GATE_CLAMPED, TD_INPUTS_SPOILT,
                                 .is_packed = true}},
    {"clamped experts",         { 11,  16, {20, 20},      64, TD_GATE_CLAMPED, TD_INPUTS_MIDDLING,
                                 .experts = 5, .picks = 2, .has_bias = true, .is_packed = true}},
    {"one row beyond f16",      {  1,   1, {24},         320, .inputs = TD_INPUTS_FAR}},
    {"NaN in a gated batch",    { 20,  32, {24, 24},      64, TD_GATE_SILU, TD_INPUTS_SPOILT}},
    {"an outlier",              {  2,   2, {24},         320, .inputs = TD_INPUTS_OUTLIER}},
    {"outliers in a batch",     { 24,  32, {24},         320, .inputs = TD_INPUTS_OUTLIER}},
    {"any inputs in a batch",   { 30,  32, {40},         256, .inputs = TD_INPUTS_ANY}},
    {"one sum that only grows", {  1,   1, {2},         8192, .inputs = TD_INPUTS_ALIGNED}},
    {"sums that only grow",     { 17,  32, {17},        4096, .inputs = TD_INPUTS_ALIGNED}},
    {"neighbours",              {  1,   1, {64, 32, 32}, 256, .is_packed = true}},
    {"ragged neighbours",       {  6,   8, {50, 7, 23},   90, .has_bias = true, .is_packed = true}},
    {"neighbours in a batch",   { 40,  64, {80, 24, 24},  96, .has_bias = true, .is_packed = true}},
    {"sliced neighbours",       {  2,   2, {70, 40},      64, .tiles_per_slice = 2,
                                 .is_packed = true}},
    {"gated neighbours",        {  1,   1, {75, 75},     600, TD_GATE_SILU, .is_packed = true}},
    {"gated batch neighbours",  { 21,  32, {75, 75},      96, TD_GATE_SILU, .is_packed = true}},
    {"an input for each pick",  {  2,   2, {18},          29, .experts = 4, .picks = 3,
                                 .input_per_pick = true}},
    {"experts for one row",     {  1,   1, {48, 48},     256, TD_GATE_SILU, .experts = 8,
                                 .picks = 4, .is_packed = true}},
    {"experts for many rows",   { 45,  64, {20, 20},      64, TD_GATE_SILU, .experts = 6,
                                 .picks = 2, .is_packed = true}},
    {"one expert for all rows", {131, 256, {17},          32, .experts = 5, .picks = 2,
                                 .has_bias = true, .input_per_pick = true, .is_skewed = true}},
    {"sliced experts in a batch", {50, 64, {20, 20},      32, TD_GATE_SILU, .tiles_per_slice = 3,
                                 .experts = 4, .picks = 2, .has_bias = true}},
    {"the most experts",        {140, 256, {2},           32, .experts = 1024, .picks = 8}},
    {"more experts than rows",  { 18,  32, {6},           32, .tiles_per_slice = 50,
                                 .experts = 130, .picks = 3}},
    {"replayed",                {  3,   8, {33},          64, .replays = true}},
    {"a batch replayed",        { 20,  32, {33, 33},      64, TD_GATE_SILU, .replays = true}},
    {"experts replayed",        { 10,  16, {17},          32, .experts = 4, .picks = 2,
                                 .replays = true}},
    {"mapped",                  {  3,   4, {33, 33},      64, TD_GATE_SILU, .is_mapped = true,
                                 .replays = true}},
    {"a batch mapped",          { 20,  32, {33},          64, .is_mapped = true}},
};

/* Large enough that a CPU reads the weights as several streams. */
static const named_matmul streamed[] = {
    {"megabytes in three parts", { 1,   1, {1700, 30, 395}, 2048, .has_bias = true}},
    {"megabytes gated",         {  1,   1, {1061, 1061}, 2048, TD_GATE_SILU, .tiles_per_slice = 20,
                                 .has_bias = true}},
    {"megabytes of experts",    {  1,   1, {999},       2048, .experts = 3, .picks = 2,
                                 .has_bias = true}},
};

/* Enough rows and tiles for a CPU's panels, with some of each left over. */
static const named_matmul in_panels[] = {
    {"panels gated",            {149, 256, {122, 122},   544, TD_GATE_SILU, .has_bias = true}},
    {"panels of experts",       { 30,  32, {150},       1100, .tiles_per_slice = 7, .experts = 4,
                                 .picks = 2, .has_bias = true, .input_per_pick = true}},
};
/* clang-format on */

static bool is_one_of(const char *name, const char *const *names)
{
    while (*names && strcmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

static bool has_shapes(const td_format *format)
{
    return is_one_of(format->name, (const char *const[]){"F16", "Q4_0", "Q4_K", NULL});
}

/* A software driver takes seconds to compile each kernel for these formats. So it tries one format
 * for each way of decoding them, and one variant for each way of loading weights. */
static bool is_spared(const conform_suite *suite, const td_format *format)
{
    static const char *const tried[] = {"Q1_0",  "NVFP4",   "IQ1_M", "IQ2_XS",
                                        "IQ3_S", "F8_E4M3", NULL};
    static const char *const alike[] = {"Q2_0",  "TQ2_0",   "IQ1_S", "IQ2_XXS",
                                        "IQ2_S", "IQ3_XXS", NULL};
    static const char *const variants[] = {"portable", "gemv", "gemm-32", NULL};
    const char *setup = suite->setups[suite->setup_count - 1].name;
    if (suite->info.kind != TD_DEVICE_SOFTWARE)
        return false;
    if (is_one_of(format->name, tried))
        return !is_one_of(setup, variants);
    if (strcmp(setup, "gemm-64") == 0) /* it decodes as gemm-32 does */
        return !has_shapes(format);
    return is_one_of(format->name, alike);
}

/* Columns that end inside a run of 32 are left to the portable kernels by most variants, so such a
 * case comes again with whole runs. */
static void add_matmul(conform_suite *suite, const named_matmul *row, const td_format *format)
{
    td_matmul_scene scene = row->scene;
    scene.formats[0] = format;

    /* These matrices are so small that a card would give any batch its smallest tiles. */
    if (scene.max_rows > 8 && !scene.compute_units)
        scene.compute_units = 1;
    unsigned bears_on = CONFORM_OP(TD_OP_MATMUL) | (scene.is_mapped ? CONFORM_MAPPED : 0);

    /* Equal weights all round to f16 alike, which is no fault and has no random bound. */
    if (scene.inputs == TD_INPUTS_SATURATED &&
        (!format->unpack ||
         td_may_round(&suite->setups[suite->setup_count - 1].info, TD_OP_MATMUL, TD_PRECISION_F16)))
        return;
    if (format->file_block == 1 && scene.cols % 32)
        conform_add(suite, bears_on, td_play_matmul, &scene, sizeof(scene),
                    "matmul/%s/%s in %u columns", format->name, row->name, scene.cols);
    scene.cols = TD_ROUND_UP(scene.cols, 32);
    conform_add(suite, bears_on, td_play_matmul, &scene, sizeof(scene), "matmul/%s/%s",
                format->name, row->name);
}

static void add_mixtures(conform_suite *suite)
{
    static const struct {
        const char *name, *formats[TD_MAX_PARTS];
        td_matmul_scene scene;
    } mixes[] = {
        {"one row", {"Q4_K", "Q4_K", "Q6_K"}, {1, 1, {19, 19, 35}}},
        {"a batch", {"Q4_K", "Q4_K", "Q6_K"}, {18, 32, {19, 19, 35}}},
        {"panels of f32", {"F32", "F32", "F32"}, {53, 64, {64, 16, 96}, .has_bias = true}},
        {"three formats", {"Q8_0", "F16", "Q5_K"}, {5, 8, {19, 19, 35}}},
        {"plain around quantised", {"F32", "Q4_0", "BF16"}, {5, 8, {19, 19, 35}}},
        {"gated", {"Q4_K", "Q6_K"}, {1, 1, {19, 19}, .gate = TD_GATE_SILU}},
        {"gated by plain", {"F16", "Q4_0"}, {6, 8, {19, 19}, .gate = TD_GATE_SILU}},
    };
    for (size_t i = 0; i < TD_COUNT(mixes); i++) {
        td_matmul_scene scene = mixes[i].scene;
        scene.cols = 256;
        scene.is_packed = true;
        for (size_t part = 0; part < TD_MAX_PARTS && scene.rows[part]; part++)
            scene.formats[part] = td_format_by_name(mixes[i].formats[part]);
        conform_add(suite, CONFORM_OP(TD_OP_MATMUL), td_play_matmul, &scene, sizeof(scene),
                    "matmul/mixed/%s", mixes[i].name);
    }
}

static void add_for_cpus(conform_suite *suite)
{
    static const char *const names[] = {"F32", "BF16", "Q8_0", "Q4_K", "IQ2_XS"};
    add_matmul(suite, &streamed[0], td_format_by_name("IQ3_S"));
    add_matmul(suite, &streamed[0], td_format_by_name("F8_E4M3"));
    for (size_t i = 0; i < TD_COUNT(names); i++) {
        for (size_t row = 0; row < TD_COUNT(in_panels); row++)
            add_matmul(suite, &in_panels[row], td_format_by_name(names[i]));

        /* A gate's two parts may take their inputs in different forms. */
        const char *other = names[(i + 1) % TD_COUNT(names)];
        const td_matmul_scene scene = {
            20,  32,           {70, 70},
            256, TD_GATE_SILU, .formats = {td_format_by_name(names[i]), td_format_by_name(other)}};
        conform_add(suite, CONFORM_OP(TD_OP_MATMUL), td_play_matmul, &scene, sizeof(scene),
                    "matmul/mixed/panels of %s gated by %s", other, names[i]);
    }
}

/* Two tokens come from slots, of which one holds none. */
static void play_embed(td_fixture *fixture, const void *scene)
{
    static const uint32_t records[][TD_EMBED_WORDS] = {
        {0, 0}, {69, 0}, {TD_NONE, 1}, {33, 2}, {TD_NONE, 2}};
    static const uint32_t slots[] = {5, 47, TD_NONE};
    const td_format *format = *(const td_format *const *)scene;
    td_matrix_shape shape = {70, format->file_block > 1 ? 768 : 515, 1, 2};
    td_op op = {TD_OP_EMBED, .max_rows = 8, .embed.scale = 2.5F};
    op.embed.matrix = &td_fixture_matrix(fixture, format, shape, NULL)->matrix;
    op.embed.slots = td_fixture_span(fixture, "the slots", TD_MEMORY_DEVICE, sizeof(slots));
    op.out = td_fixture_rows(fixture, "out", TD_MEMORY_DEVICE, op.max_rows, shape.cols);
    memcpy(td_fixture_image(fixture, op.embed.slots), slots, sizeof(slots));
    td_fixture_list(fixture, 1, records[0], TD_COUNT(records), TD_EMBED_WORDS);
    td_judge_ops(fixture, &op, 1);
}

void conform_list_matmul(conform_suite *suite)
{
    static const named_matmul large = {"over 16 MiB", {1, 1, {2100}, 4096}};
    static const named_matmul vocabulary = {"a large vocabulary", {1, 1, {70001}, 32}};
    const td_format *format;
    for (size_t i = 0; (format = td_format_at(i)); i++)
        conform_add(suite, CONFORM_OP(TD_OP_EMBED), play_embed, &format, sizeof(const td_format *),
                    "embed/%s", format->name);
    for (size_t i = 0; (format = td_format_at(i)); i++) {
        if (is_spared(suite, format))
            continue;
        for (size_t row = 0; row < TD_COUNT(in_every_format); row++)
            add_matmul(suite, &in_every_format[row], format);
        bool has_sizes = has_shapes(format) || suite->info.kind != TD_DEVICE_SOFTWARE;
        for (size_t row = 0; has_sizes && row < TD_COUNT(sizes); row++)
            add_matmul(suite, &sizes[row], format);
        for (size_t row = 0; has_shapes(format) && row < TD_COUNT(shapes); row++)
            add_matmul(suite, &shapes[row], format);
    }
    add_mixtures(suite);
    for (size_t row = 0; row < TD_COUNT(streamed); row++)
        add_matmul(suite, &streamed[row], td_format_by_name("Q4_K"));
    if (suite->info.kind == TD_DEVICE_CPU)
        add_for_cpus(suite);
    add_matmul(suite, &large, td_format_by_name("F16"));
    add_matmul(suite, &vocabulary, td_format_by_name("Q4_0"));
}
