/* Streaming the CPU's weights, and host pages, to a GPU. The logits must be those that the device
 * gives when it holds everything, also while the CPU decodes from what the GPU has returned. */
/* Devices: cpu vulkan opencl cuda. */
#include "engine/backends.h"
#include "layout/table.h"
#include "support/device.h"
#include "support/drive.h"
#include "support/model.h"
#include "support/spy.h"

#define LAYERS 4U
#define STREAM_ROWS 12U
#define CHUNK_ROWS 32U
#define PROMPT (3 * CHUNK_ROWS)
#define LENGTH (PROMPT + 3)

/* A request that decodes while that prompt is read. */
#define SHORT_PROMPT 14U
#define SHORT_LENGTH (SHORT_PROMPT + 12)

typedef struct specimen {
    const td_model *model;
    uint32_t cpu_layers, cpu_expert_layers;
    uint64_t cpu_bytes; /* of those, from the spec */
    const float *logits[LENGTH];
} specimen;

static specimen dense, mixture, recurrent, windowed;
static td_device_info device;
static uint32_t cpu_matmuls; /* that have been built into its programs */

/* Every row uses every expert, so that no rounding can change a choice. */
static const td_experts experts = {2, 2, 32, .renormalise = true};

static void make_specimens(void)
{
    td_spec spec = drive_spec(LAYERS);
    uint64_t layer_floats = (64 + 32 + 32 + 64 + 3 * 64) * 64 + 2 * 64;
    dense = (specimen){test_model_from(&spec), 3, 3, .cpu_bytes = 3 * layer_floats * sizeof(float)};

    /* The second layer has none. */
    spec.layers[0].ffn.experts = spec.layers[2].ffn.experts = spec.layers[3].ffn.experts = experts;
    uint64_t expert_floats = 3 * 32 * 64;
    mixture = (specimen){test_model_from(&spec), 0, 4, .cpu_bytes = 6 * expert_floats * 4};

    spec.layers[0].mixer = TD_MIXER_DELTA_NET;
    spec.layers[0].recurrent = (td_recurrent_spec){4, {1, 2, 8, 8, false}};
    spec.layers[2].mixer = TD_MIXER_SHORT_CONV;
    spec.layers[2].recurrent.taps = 4;
    recurrent = (specimen){test_model_from(&spec), 3, .cpu_expert_layers = 4};

    /* It also has per-layer embeddings, and a last layer that borrows its KV. */
    spec = drive_spec(LAYERS);
    spec.table_width = 16;
    spec.layers[0].attention.window = 21;
    spec.layers[3].attention.source = TD_KV_BORROWED;
    spec.layers[3].attention.lender = 2;
    windowed = (specimen){test_model_from(&spec), 2, .cpu_expert_layers = 2};
}

static void give_the_cpu_its_share(void *user, td_placement *placement)
{
    const specimen *subject = user;
    td_share *cpu = &placement->shares[TD_CPU_SITE], *gpu = &placement->shares[1];
    cpu->end_layer = gpu->first_layer = subject->cpu_layers;
    cpu->end_expert_layer = gpu->first_expert_layer = subject->cpu_expert_layers;
    cpu->embedding = subject->cpu_layers > 0;
    gpu->embedding = !cpu->embedding;
    placement->shape.max_rows = CHUNK_ROWS;
    placement->shape.stream_rows = STREAM_ROWS;
}

static tandem_status count_matmuls(td_device *dev, const td_op *ops, size_t count, td_program **out,
                                   tandem_error *err)
{
    for (size_t i = 0; i < count; i++)
        cpu_matmuls += ops[i].kind == TD_OP_MATMUL;
    return td_cpu_info().backend->program_create(dev, ops, count, out, err);
}

static void start_with(specimen *subject, const char *schedule, uint64_t device_tokens,
                       void (*rearrange)(void *, td_placement *))
{
    static td_backend counting;
    td_device_info spied = spy_on(device);
    td_override override = {
        .devices = td_device_list_of(&spied), .user = subject, .rearrange = rearrange};
    counting = *override.devices.of[TD_CPU_SITE].backend;
    counting.program_create = count_matmuls;
    override.devices.of[TD_CPU_SITE].backend = &counting;
    drive_start(subject->model,
                (tandem_engine_params){.schedule = schedule,
                                       .threads = 2,
                                       .max_running = 2,
                                       .draft = "none",
                                       .device_kv_tokens = device_tokens,
                                       .host_kv_tokens = 256},
                &override);
    spy = (spy_state){0};
    cpu_matmuls = 0;
}

static td_sequence *submit(uint32_t prompt, uint32_t length)
{
    td_sequence *sequence = drive_request(1, prompt);
    sequence->request.limit = length;
    drive_tell(TD_EVENT_ARRIVED, sequence);
    return sequence;
}

static void run_on_the_device_alone(specimen *subject, uint32_t prompt, uint32_t length)
{
    td_sequence *sequence = submit(prompt, length);
    while (drive_step())
        subject->logits[sequence->drawn.position] = drive_logits(sequence->drawn.logits);
    drive_tell(TD_EVENT_ENDED, sequence);
}

static void start(specimen *subject, const char *schedule, uint64_t device_tokens)
{
    if (!subject->logits[PROMPT]) {
        start_with(subject, "device-only", 128, NULL);
        run_on_the_device_alone(subject, PROMPT, LENGTH);
        run_on_the_device_alone(subject, SHORT_PROMPT, SHORT_LENGTH);
    }
    start_with(subject, schedule, device_tokens, give_the_cpu_its_share);
}

/* Completes a step, checks its tokens, and ends the requests that are complete. */
static const td_plan *judge_step(const specimen *subject)
{
    const td_plan *step = drive_step();
    for (uint32_t i = 0; step && i < step->entry_count; i++) {
        const td_entry *entry = &step->entries[i];
        td_sequence *sequence = entry->request->sequence;
        if (entry->new_tokens)
            drive_expect_same(sequence->drawn.logits, subject->logits[sequence->drawn.position]);
        if (entry->request->computed == entry->request->limit)
            drive_tell(TD_EVENT_ENDED, sequence);
    }
    return step;
}

static void judge_until(const specimen *subject, const td_sequence *sequence, uint32_t computed)
{
    while (sequence->request.state != TD_REQUEST_GONE && sequence->request.computed < computed)
        assert_non_null(judge_step(subject));
}

static const td_exec_counters *counters(void)
{
    return td_exec_counters_of(runner->exec);
}

static void test_the_gpu_reads_the_prompt_and_the_cpu_decodes(void **state)
{
    specimen *subject = *state;
    start(subject, "device-only", 128);
    td_sequence *sequence = submit(PROMPT, LENGTH);
    judge_until(subject, sequence, PROMPT);
    assert_int_equal(cpu_matmuls, 0);
    uint64_t streamed = counters()->streamed_weight_bytes;
    assert_true(streamed >= 3 * td_streamed_bytes(&runner->memory->placement));
    if (subject->cpu_bytes)
        assert_int_equal(streamed, 3 * subject->cpu_bytes);

    judge_until(subject, sequence, LENGTH);
    assert_true(cpu_matmuls > 0);
    assert_int_equal(counters()->streamed_weight_bytes, streamed);
}

/* The pool holds one chunk, so the three find 0, 2 and 4 pages on the host. The driver's own count
 * also has the four pages that left each of the GPU's layers, and the six that it wrote for each of
 * the CPU's. */
static void test_each_weight_and_host_page_crosses_once_a_chunk(void **state)
{
    specimen *subject = *state;
    const uint64_t page_bytes = TD_PAGE_TOKENS * 2 * 32 * 2, cpu_layers = subject->cpu_layers;
    start(subject, "split", CHUNK_ROWS);
    td_sequence *sequence = submit(PROMPT, LENGTH);
    judge_until(subject, sequence, PROMPT);
    assert_true(cpu_matmuls == 0 && counters()->host_jobs == 0);
    assert_int_equal(counters()->streamed_weight_bytes, 3 * subject->cpu_bytes);
    assert_int_equal(counters()->streamed_kv_bytes, LAYERS * (2 + 4) * page_bytes);

    uint64_t streamed = counters()->streamed_weight_bytes + counters()->streamed_kv_bytes;
    uint64_t returned = ((LAYERS - cpu_layers) * 4 + cpu_layers * 6) * page_bytes;
    uint64_t ring_tables = LAYERS * (1 + 2) * td_ring_table_bytes(&runner->memory->placement.shape);
    assert_int_equal(spy.transferred_bytes, streamed + returned + ring_tables);
    judge_until(subject, sequence, LENGTH);
}

/* One request decodes, in time as a visitor, while another's prompt outgrows the pool. A third is
 * given up after its first chunk. */
static void test_streaming_beside_other_requests(void **state)
{
    specimen *subject = *state;
    start(subject, "pipeline", 48);
    td_sequence *cancelled = submit(PROMPT, LENGTH);
    judge_until(subject, cancelled, 1);
    drive_tell(TD_EVENT_ENDED, cancelled);
    uint64_t streamed = counters()->streamed_weight_bytes;
    assert_true(streamed > 0);

    td_sequence *first = submit(SHORT_PROMPT, SHORT_LENGTH);
    judge_until(subject, first, SHORT_PROMPT + 1);
    td_sequence *second = submit(PROMPT, LENGTH);
    while (judge_step(subject))
        ;
    assert_true(first->drawn.position == SHORT_LENGTH - 1 && second->drawn.position == LENGTH - 1);
    assert_true(counters()->streamed_weight_bytes >= 2 * streamed);
    assert_true(counters()->host_jobs > 0 && counters()->pages_streamed > 0);
}

/* With a pace that is set before each step, a gap holds a decode and one stage of a chunk. */
static const td_plan *judge_paced_step(const specimen *subject)
{
    runner->sched.limits.max_gap_ns = 25;
    runner->sched.pace = (td_pace){.mean = 1};
    return judge_step(subject);
}

/* Returns the steps that ran while a chunk had paused. */
static uint32_t read_beside_a_decode(const specimen *subject)
{
    td_sequence *first = submit(SHORT_PROMPT, SHORT_LENGTH);
    runner->sched.limits.max_gap_ns = 0;
    judge_until(subject, first, SHORT_PROMPT);
    td_sequence *second = submit(PROMPT, LENGTH);
    uint32_t steps = 0;
    for (const td_plan *step; (step = judge_paced_step(subject));)
        steps += !td_leg_of(step) && td_is_paused(&runner->sched, &second->request);
    assert_true(first->drawn.position == SHORT_LENGTH - 1 && second->drawn.position == LENGTH - 1);
    return steps;
}

/* The short prompt is one chunk, and the long one three. */
static void test_decodes_run_between_a_chunks_layers(void **state)
{
    specimen *subject = *state;
    start(subject, "device-only", 160);
    assert_true(read_beside_a_decode(subject) >= 4);
    if (subject->cpu_bytes)
        assert_int_equal(counters()->streamed_weight_bytes, 4 * subject->cpu_bytes);
}

/* The next chunk must not find its weights, and with them another text's pages, in the slots. */
static void test_a_paused_chunk_is_given_up(void **state)
{
    specimen *subject = *state;
    start(subject, "split", 80);
    td_sequence *other = drive_request(2, PROMPT);
    drive_tell(TD_EVENT_ARRIVED, other);
    while (other->request.computed == 0 || !td_is_paused(&runner->sched, &other->request))
        assert_non_null(judge_paced_step(subject));
    drive_tell(TD_EVENT_ENDED, other);
    assert_true(read_beside_a_decode(subject) > 0);
    assert_true(counters()->pages_streamed > 0);
}

static void test_the_cpu_computes_a_short_chunk(void **state)
{
    (void)state;
    start(&dense, "device-only", 128);
    drive_alone(drive_request(1, STREAM_ROWS - 1));
    assert_true(cpu_matmuls > 0 && spy.transferred_bytes == 0);
    drive_alone(drive_request(1, STREAM_ROWS));
    assert_int_equal(counters()->streamed_weight_bytes, dense.cpu_bytes);
}

/* A binding then holds half of a matrix, or half of a pool. */
static void narrow_the_bindings_too(void *user, td_placement *placement)
{
    give_the_cpu_its_share(user, placement);
    placement->devices[1].max_binding_bytes = 8 * TD_KIB;
}

static void test_matrices_in_slices_and_pools_in_banks(void **state)
{
    (void)state;
    start(&dense, "device-only", 128);
    start_with(&dense, "device-only", 128, narrow_the_bindings_too);
    const td_weight_slots *slots = runner->memory->slots;
    assert_true(td_matrix_slices(&td_weights_find(slots->weights, TD_ROLE_UP, 0)->matrix) > 1);
    assert_non_null(slots->pools[0].banks[1].buffer);
    judge_until(&dense, submit(PROMPT, LENGTH), LENGTH);
}

/* Whichever call of a streaming step finds the device lost, the step fails with that status, and
 * everything can be freed. */
static void test_a_lost_device_fails_the_step(void **state)
{
    (void)state;
    uint64_t stride = device.kind == TD_DEVICE_CPU ? 5 : 61, failures = 0;
    for (tandem_status status = TANDEM_E_DEVICE_LOST; status; failures++) {
        start(&dense, "split", CHUNK_ROWS);
        spy.fail_at = 1 + failures * stride;
        spy.failure = TANDEM_E_DEVICE_LOST;
        td_sequence *sequence = submit(2 * CHUNK_ROWS, 2 * CHUNK_ROWS);
        const td_plan *step;
        tandem_error err;
        do
            status = td_runner_advance(runner, &step, &err);
        while (!status && sequence->request.computed < 2 * CHUNK_ROWS);
        assert_int_equal(status, spy.calls >= spy.fail_at ? TANDEM_E_DEVICE_LOST : TANDEM_OK);
    }
    assert_true(failures * stride > 100);
}

#define FOR(test, subject) cmocka_unit_test_prestate_setup_teardown(test, NULL, drive_stop, subject)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        FOR(test_the_gpu_reads_the_prompt_and_the_cpu_decodes, &dense),
        FOR(test_the_gpu_reads_the_prompt_and_the_cpu_decodes, &mixture),
        FOR(test_the_gpu_reads_the_prompt_and_the_cpu_decodes, &recurrent),
        FOR(test_the_gpu_reads_the_prompt_and_the_cpu_decodes, &windowed),
        FOR(test_each_weight_and_host_page_crosses_once_a_chunk, &dense),
        FOR(test_each_weight_and_host_page_crosses_once_a_chunk, &mixture),
        FOR(test_streaming_beside_other_requests, &dense),
        FOR(test_streaming_beside_other_requests, &mixture),
        FOR(test_streaming_beside_other_requests, &recurrent),
        FOR(test_streaming_beside_other_requests, &windowed),
        FOR(test_decodes_run_between_a_chunks_layers, &dense),
        FOR(test_decodes_run_between_a_chunks_layers, &mixture),
        FOR(test_decodes_run_between_a_chunks_layers, &recurrent),
        FOR(test_decodes_run_between_a_chunks_layers, &windowed),
        FOR(test_a_paused_chunk_is_given_up, &dense),
        FOR(test_a_paused_chunk_is_given_up, &recurrent),
        cmocka_unit_test_teardown(test_the_cpu_computes_a_short_chunk, drive_stop),
        cmocka_unit_test_teardown(test_matrices_in_slices_and_pools_in_banks, drive_stop),
        cmocka_unit_test_teardown(test_a_lost_device_fails_the_step, drive_stop),
    };
    device = test_device(argc, argv);
    make_specimens();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
