/* Copies, and the order of the two queues. Only tickets order the work here: the host submits it
 * all, and waits once. */
#include "diagnostics/conform/suite.h"
#include "os/thread.h"
#include "reference/judge.h"
#include "reference/matrix.h"

#define ROUNDS 12U
#define ROWS 8U
#define WIDTH 4092U

/* Also makes the copy in the image. */
static td_copy plan_copy(td_fixture *fixture, td_span from, uint64_t from_at, td_span to,
                         uint64_t to_at, uint64_t size)
{
    memcpy((char *)td_fixture_image(fixture, to) + to_at,
           (char *)td_fixture_image(fixture, from) + from_at, size);
    return (td_copy){from.buffer, to.buffer, from.offset + from_at, to.offset + to_at, size};
}

static td_ticket copy(td_fixture *fixture, td_queue queue, const td_copy *copies, size_t count,
                      td_ticket after)
{
    td_ticket ticket;
    td_fixture_must(fixture, td_device_copy(fixture->dev, queue, copies, count, after, &ticket,
                                            &fixture->outcome->why));
    return ticket;
}

static td_ticket run(td_fixture *fixture, td_program *program, td_ticket after)
{
    td_ticket ticket;
    td_fixture_must(fixture,
                    td_device_run(fixture->dev, program, after, &ticket, &fixture->outcome->why));
    return ticket;
}

typedef struct pieces_scene {
    const char *name;
    td_queue queue;
    uint32_t count, most_bytes;
    td_memory from;
    bool is_within; /* one buffer */
    bool polls;
} pieces_scene;

/* Pieces of any size and alignment, to shuffled places. */
static void play_pieces(td_fixture *fixture, const void *argument)
{
    const pieces_scene *s = argument;
    uint32_t pitch = TD_ROUND_UP(2 * s->most_bytes, 4), bytes = s->count * pitch;
    if (s->is_within)
        td_fixture_pack(fixture, TD_MEMORY_DEVICE, 2 * (uint64_t)bytes + TD_SPAN_ALIGN);
    td_span from = td_fixture_vector(fixture, "the source", s->from, bytes / 4, 1);
    td_span to = td_fixture_span(fixture, "the destination", TD_MEMORY_DEVICE, bytes);
    td_ticket ticket = td_fixture_upload(fixture);

    const uint32_t *order = td_fixture_shuffle(fixture, s->count);
    td_copy *copies = td_fixture_alloc(fixture, s->count, sizeof(*copies));
    for (uint32_t i = 0; i < s->count; i++) {
        uint32_t from_at = i * pitch + td_fixture_below(fixture, s->most_bytes);
        uint32_t to_at = order[i] * pitch + td_fixture_below(fixture, s->most_bytes);
        copies[i] = plan_copy(fixture, from, from_at, to, to_at,
                              1 + td_fixture_below(fixture, s->most_bytes));
    }
    ticket = copy(fixture, s->queue, copies, s->count, ticket);
    while (s->polls && td_device_wait(fixture->dev, ticket, 0, NULL) == TANDEM_E_TIMEOUT)
        td_thread_yield();
    td_fixture_download(fixture, ticket);
    td_fixture_compare(fixture);
}

/* Each round's copy fills the rows that a kernel then moves on, and the next round's copy must not
 * overwrite them before it has. */
static void play_relay(td_fixture *fixture, const void *argument)
{
    td_memory kind = *(const td_memory *)argument;
    td_rows source = td_fixture_rows(fixture, "the source", kind, ROUNDS * ROWS, WIDTH);
    td_rows relay = td_fixture_rows(fixture, "the relay", TD_MEMORY_DEVICE, ROWS, WIDTH);
    td_fixture_fill(fixture, source, ROUNDS * ROWS, WIDTH, 1);
    td_fixture_list(fixture, 1, NULL, ROWS, 0);
    td_op moves[ROUNDS];
    td_program *programs[ROUNDS];
    for (size_t i = 0; i < ROUNDS; i++) {
        moves[i] = (td_op){TD_OP_MOVE_ROWS, .max_rows = ROWS, .in = relay, .move = {relay.stride}};
        moves[i].out = td_fixture_rows(fixture, "a round's rows", TD_MEMORY_DEVICE, ROWS, WIDTH);
        programs[i] = td_fixture_program(fixture, &moves[i], 1);
    }

    td_ticket ticket = td_fixture_upload(fixture);
    for (size_t i = 0; i < ROUNDS; i++) {
        uint64_t bytes = relay.span.size;
        td_copy fill = plan_copy(fixture, source.span, i * bytes, relay.span, 0, bytes);
        plan_copy(fixture, relay.span, 0, moves[i].out.span, 0, bytes);
        ticket = run(fixture, programs[i], copy(fixture, TD_QUEUE_TRANSFER, &fill, 1, ticket));
    }
    td_fixture_download(fixture, ticket);
    td_fixture_compare(fixture);
}

/* As pages migrate: copies into and out of a buffer whose other spans a kernel is using. */
static void play_race(td_fixture *fixture, const void *argument)
{
    (void)argument;
    td_matrix_shape shape = {256, 512};
    td_op op = {TD_OP_MATMUL, .max_rows = ROWS, .matmul.part_count = 1};
    op.matmul.parts[0].matrix =
        &td_fixture_matrix(fixture, td_format_by_name("F16"), shape, NULL)->matrix;
    td_span arriving =
        td_fixture_vector(fixture, "arriving pages", TD_MEMORY_UPLOAD, ROUNDS * WIDTH, 1);
    td_span departed = td_fixture_span(fixture, "departed pages", TD_MEMORY_DEVICE, arriving.size);
    td_fixture_pack(fixture, TD_MEMORY_DEVICE, 3 * arriving.size);
    op.in = td_fixture_rows(fixture, "in", TD_MEMORY_DEVICE, ROWS, shape.cols);
    td_span leaving =
        td_fixture_vector(fixture, "leaving pages", TD_MEMORY_DEVICE, ROUNDS * WIDTH, 1);
    op.out = td_fixture_rows(fixture, "out", TD_MEMORY_DEVICE, ROWS, shape.rows);
    td_span arrived = td_fixture_span(fixture, "arrived pages", TD_MEMORY_DEVICE, arriving.size);
    op.scratch = td_fixture_scratch(fixture, td_matmul_scratch_bytes(ROWS, shape.cols));
    td_fixture_fill(fixture, op.in, ROWS, shape.cols, 1);
    td_fixture_list(fixture, 1, NULL, ROWS, 0);
    td_program *programs[ROUNDS];
    for (size_t i = 0; i < ROUNDS; i++)
        programs[i] = td_fixture_program(fixture, &op, 1);

    td_ticket uploaded = td_fixture_upload(fixture), ran = {0};
    for (uint64_t i = 0, bytes = sizeof(float) * WIDTH; i < ROUNDS; i++) {
        td_copy copies[] = {plan_copy(fixture, arriving, i * bytes, arrived, i * bytes, bytes),
                            plan_copy(fixture, leaving, i * bytes, departed, i * bytes, bytes)};
        ran = run(fixture, programs[i], uploaded);
        copy(fixture, TD_QUEUE_TRANSFER, copies, TD_COUNT(copies), uploaded);
    }
    td_fixture_download(fixture, ran);
    td_judge_result(fixture, &op, 1);
}

void conform_list_copies(conform_suite *suite)
{
    static const pieces_scene pieces[] = {
        {"one byte", TD_QUEUE_TRANSFER, 1, 1},
        {"many pieces", TD_QUEUE_TRANSFER, 300, 700},
        {"on the compute queue", TD_QUEUE_COMPUTE, 40, 700},
        {"from upload memory", TD_QUEUE_COMPUTE, 40, 700, TD_MEMORY_UPLOAD},
        {"within a buffer", TD_QUEUE_TRANSFER, 40, 700, .is_within = true},
        {"large", TD_QUEUE_TRANSFER, 2, 1 << 19},
        {"polled on the transfer queue", TD_QUEUE_TRANSFER, 3, 5000, .polls = true},
        {"polled on the compute queue", TD_QUEUE_COMPUTE, 3, 5000, .polls = true},
    };
    for (const pieces_scene *s = pieces; s < pieces + TD_COUNT(pieces); s++)
        conform_add(suite, CONFORM_COPY, play_pieces, s, sizeof(*s), "copy/%s", s->name);
    conform_add(suite, CONFORM_COPY, play_relay, &(td_memory){TD_MEMORY_DEVICE}, sizeof(td_memory),
                "copy/relayed between the queues");
    conform_add(suite, CONFORM_COPY | CONFORM_MAPPED, play_relay, &(td_memory){TD_MEMORY_UPLOAD},
                sizeof(td_memory), "copy/relayed from upload memory");
    conform_add(suite, CONFORM_COPY | CONFORM_MAPPED, play_race, NULL, 0,
                "copy/racing with compute");
}
