#include "support/rig.h"

#include "base/half.h"
#include "engine/backends.h"

#define LIST 1U
#define GUARD ((size_t)TD_SPAN_ALIGN)

td_device *rig_device;
static td_bytes spans, table;

td_device_info rig_find(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "cpu";
    bool is_scalar = strcmp(name, "scalar") == 0;
    td_device_info info;
    tandem_error err;
    if (td_device_choose(is_scalar ? "cpu" : name, &info, &err))
        test_skip_all(err.message);
    info.isa = is_scalar ? 0 : info.isa;
    printf("%s: %s; %s\n", name, info.name, info.driver);
    return info;
}

int rig_main(int argc, char **argv, const struct CMUnitTest *tests, size_t count)
{
    td_device_info info = rig_find(argc, argv);
    info.threads = 3;
    CHECK_OK(td_device_open(&info, &rig_device, &err));
    int failed = _cmocka_run_group_tests("tests", tests, count, NULL, NULL);
    td_device_close(rig_device);
    td_bytes_free(&spans);
    td_bytes_free(&table);
    return failed;
}

int rig_reset(void **state)
{
    (void)state;
    td_device_drain(rig_device);
    for (size_t i = 0; i < spans.size / sizeof(td_span); i++)
        td_buffer_destroy(((td_span *)spans.data)[i].buffer);
    spans.size = 0;
    return 0;
}

/* On the transfer queue, so that every test also crosses between the queues. */
static void transfer(td_buffer *buffer, uint64_t offset, const void *from, void *to, size_t bytes)
{
    td_buffer *stage;
    td_ticket ticket;
    CHECK_OK(td_buffer_create(rig_device, from ? TD_MEMORY_UPLOAD : TD_MEMORY_READBACK, bytes,
                              &stage, &err));
    if (from)
        memcpy(stage->mapped, from, bytes);
    td_copy copy = from ? (td_copy){stage, buffer, 0, offset, bytes}
                        : (td_copy){buffer, stage, offset, 0, bytes};
    CHECK_OK(td_device_copy(rig_device, TD_QUEUE_TRANSFER, &copy, 1,
                            td_device_latest(rig_device, TD_QUEUE_COMPUTE), &ticket, &err));
    CHECK_OK(td_device_wait(rig_device, ticket, UINT64_MAX, &err));
    if (to)
        memcpy(to, stage->mapped, bytes);
    td_buffer_destroy(stage);
}

void rig_write(td_span span, const void *data, size_t bytes)
{
    transfer(span.buffer, span.offset, data, NULL, bytes);
}

td_span rig_span(const void *data, size_t bytes)
{
    td_span span = {.offset = GUARD, .size = bytes};
    size_t total = bytes + 2 * GUARD;
    uint32_t *words = td_zalloc(total);
    CHECK(words && bytes % 4 == 0, "%zu bytes", bytes);
    for (size_t i = 0; i < total / 4; i++)
        words[i] = RIG_POISON;
    if (data)
        memcpy(words + GUARD / 4, data, bytes);
    CHECK_OK(td_buffer_create(rig_device, TD_MEMORY_DEVICE, total, &span.buffer, &err));
    transfer(span.buffer, 0, words, NULL, total);
    td_free(words);
    td_bytes_append(&spans, &span, sizeof(span));
    return span;
}

td_rows rig_rows(const float *data, size_t count, uint32_t width)
{
    uint32_t stride = TD_ROUND_UP(width, 4) + 4;
    float *padded = test_alloc(count * stride, sizeof(float));
    for (size_t i = 0; i < count * stride; i++)
        padded[i] = data && i % stride < width ? data[i / stride * width + i % stride]
                                               : td_f32_from_bits(RIG_POISON);
    return (td_rows){rig_span(padded, count * stride * sizeof(float)), stride};
}

static void check_guards(td_span span)
{
    uint32_t guards[2][GUARD / 4];
    transfer(span.buffer, 0, NULL, guards[0], GUARD);
    transfer(span.buffer, GUARD + span.size, NULL, guards[1], GUARD);
    for (size_t i = 0; i < GUARD / 4; i++)
        CHECK(guards[0][i] == RIG_POISON && guards[1][i] == RIG_POISON, "a write outside a span");
}

void *rig_read(td_span span)
{
    void *data = test_alloc(span.size, 1);
    transfer(span.buffer, span.offset, NULL, data, span.size);
    return data;
}

uint32_t rig_table_add(const void *words, size_t count)
{
    uint32_t at = (uint32_t)(table.size / 4);
    td_bytes_append(&table, words, 4 * count);
    return at;
}

void rig_table_begin(uint32_t count, const uint32_t *records, uint32_t words_each)
{
    uint32_t directory[] = {RIG_POISON, RIG_POISON, words_each ? 4 : 0, count};
    table.size = 0;
    rig_table_add(directory, 4);
    rig_table_add(records ? records : test_alloc(count, 4 * (size_t)words_each),
                  (size_t)count * words_each);
}

uint32_t *rig_table_record(uint32_t index, uint32_t words_each)
{
    return (uint32_t *)table.data + 4 + (size_t)index * words_each;
}

/* The program is made, and run once, before the table has any rows: it must not remember that. */
void rig_run(td_op op)
{
    op.table = rig_span(table.data, table.size);
    op.list = LIST;
    rig_write(op.table, (uint32_t[4]){0}, 16);

    td_program *program;
    td_ticket ticket;
    CHECK_OK(td_program_create(rig_device, &op, 1, &program, &err));
    for (int run = 0; run < 2; run++) {
        CHECK_OK(td_device_run(rig_device, program, td_device_latest(rig_device, TD_QUEUE_TRANSFER),
                               &ticket, &err));
        rig_write(op.table, table.data, 16);
    }
    CHECK_OK(td_device_wait(rig_device, ticket, UINT64_MAX, &err));
    td_program_destroy(rig_device, program);
    for (size_t i = 0; i < spans.size / sizeof(td_span); i++)
        check_guards(((td_span *)spans.data)[i]);
}

void rig_expect(const char *name, td_rows rows, const double *want, size_t count, uint32_t width,
                double tolerance)
{
    const float *got = rig_read(rows.span);
    for (size_t i = 0; i < rows.span.size / sizeof(float); i++) {
        size_t row = i / rows.stride, col = i % rows.stride;
        double expected = row < count && col < width ? want[row * width + col] : NAN;
        if (isnan(expected))
            CHECK(td_f32_bits(got[i]) == RIG_POISON, "%s: row %zu, column %zu was written", name,
                  row, col);
        else
            CHECK(fabs(got[i] - expected) <= tolerance * fmax(1, fabs(expected)),
                  "%s: row %zu, column %zu is %.9g, not %.9g", name, row, col, got[i], expected);
    }
}
