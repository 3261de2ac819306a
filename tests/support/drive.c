#include "support/drive.h"

td_runner *runner;

td_spec drive_spec(uint32_t layers)
{
    td_spec spec = {.layer_count = layers,
                    .width = 64,
                    .vocab = DRIVE_VOCAB,
                    .context = DRIVE_MAX_TOKENS,
                    .epsilon = 1e-5F,
                    .embedding_scale = 8,
                    .rope_count = 1,
                    .ropes = {{.rotated_dim = 4, .frequencies = {{1, 0.1F}}, .magnitude = 1}}};
    for (uint32_t layer = 0; layer < layers; layer++)
        spec.layers[layer] =
            (td_layer_spec){.attention = {.heads = {4, 2, 16, TD_KV_F16}, .scale = 0.25F},
                            .ffn = {TD_GATE_SILU, .width = 64}};
    return spec;
}

void drive_start(const td_model *model, tandem_engine_params params, const td_override *override)
{
    drive_stop(NULL);
    params.device = "given";
    if (params.max_token_gap_ms == 0) /* or the plans would depend on how fast this machine is */
        params.max_token_gap_ms = TANDEM_NO_GAP_LIMIT;
    CHECK_OK(td_runner_create(model, &params, override, &runner, &err));
}

int drive_stop(void **state)
{
    (void)state;
    td_runner_destroy(runner);
    runner = NULL;
    return 0;
}

td_sequence *drive_request(uint64_t text, uint32_t length)
{
    td_sequence *s = test_alloc(1, sizeof(*s));
    *s = (td_sequence){
        .request = {.sequence = s, .known = length, .limit = length, .samples_on_host = true},
        .tokens = test_alloc(DRIVE_MAX_TOKENS + 1, sizeof(int32_t))};
    for (uint32_t i = 0; i < DRIVE_MAX_TOKENS; i++)
        s->tokens[i] = (int32_t)(259 + td_mix_u64(text << 32 | i) % 253);
    for (size_t group = 0; group < 2; group++)
        s->request.kv.tables[group].pages =
            test_alloc(td_pages_for(DRIVE_MAX_TOKENS), sizeof(td_page));
    return s;
}

void drive_tell(td_event_kind kind, td_sequence *sequence)
{
    td_sched_apply(&runner->sched, (td_event){kind, .request = &sequence->request});
}

const td_plan *drive_step(void)
{
    const td_plan *step;
    CHECK_OK(td_runner_advance(runner, &step, &err));
    for (uint32_t i = 0; step && i < step->entry_count; i++) {
        const td_entry *entry = &step->entries[i];
        td_sequence *s = entry->request->sequence;
        if (entry->new_tokens && !s->request.samples_on_host)
            s->tokens[entry->position + entry->count] = (int32_t)s->drawn.token;
    }
    return step;
}

void drive_until_idle(void)
{
    while (drive_step())
        ;
}

float *drive_logits(const float *logits)
{
    return memcpy(test_alloc(DRIVE_VOCAB, sizeof(float)), logits, DRIVE_VOCAB * sizeof(float));
}

float *drive_alone(td_sequence *sequence)
{
    drive_tell(TD_EVENT_ARRIVED, sequence);
    drive_until_idle();
    assert_int_equal(sequence->request.computed, sequence->request.limit);
    drive_tell(TD_EVENT_ENDED, sequence);
    return drive_logits(sequence->drawn.logits);
}

double drive_distance(const float *a, const float *b)
{
    double most = 0;
    for (size_t i = 0; i < DRIVE_VOCAB; i++)
        most = isfinite(a[i] - b[i]) ? fmax(most, fabsf(a[i] - b[i])) : INFINITY;
    return most;
}

void drive_expect_same(const float *got, const float *want)
{
    double distance = drive_distance(got, want);
    CHECK(distance < DRIVE_LOGIT_TOLERANCE, "the logits differ by %g", distance);
}
