#include "layout/table.h"

#include "model/rope.h"

static uint64_t head_words(const td_exec_shape *shape)
{
    return (uint64_t)td_max_outputs(shape) * (TD_MOVE_WORDS + TD_SAMPLE_WORDS);
}

uint64_t td_step_table_bytes(const td_spec *spec, const td_exec_shape *shape)
{
    uint64_t per_row =
        TD_EMBED_WORDS + td_rope_angle_floats(spec) + spec->group_count * TD_KV_WORDS;
    uint64_t for_tail = TD_MOVE_WORDS + spec->group_count * TD_KV_WORDS;
    uint64_t per_request = TD_STATE_WORDS + for_tail;
    for (uint32_t group = 0; group < spec->group_count; group++) {
        per_request += td_pages_listed(shape, group, TD_TIER_DEVICE);
        if (spec->groups[group].window)
            per_request += TD_KV_LIST_ALIGN - 1;
    }
    return td_table_bytes(per_row * shape->max_rows + per_request * shape->max_running +
                          head_words(shape));
}

uint64_t td_stage_table_bytes(const td_exec_shape *shape)
{
    return td_table_bytes((uint64_t)shape->max_rows * (TD_MERGE_WORDS + 3 * TD_MOVE_WORDS) +
                          (uint64_t)shape->max_running * (TD_STATE_WORDS + TD_MOVE_WORDS));
}

uint64_t td_draw_table_bytes(const td_spec *spec, const td_exec_shape *shape)
{
    uint64_t edit_words = (uint64_t)TD_MIN(spec->vocab, TD_MAX_LOGIT_EDITS) * TD_EDIT_WORDS;
    return td_table_bytes(shape->max_running *
                          (TD_SAMPLE_WORDS + TD_DIV_UP(spec->vocab, 32) + edit_words));
}

uint64_t td_ring_table_bytes(const td_exec_shape *shape)
{
    return td_table_bytes(shape->ring_pages +
                          (uint64_t)shape->max_rows * (TD_KV_WORDS + TD_MERGE_WORDS));
}

/* Jobs end in order. Unfinished ones hold each slot's visitor and the main rows at most once, so
 * with one job being written and one's room skipped at the end, the ring never laps them. */
td_job_layout td_job_layout_of(const td_spec *spec, const td_exec_shape *shape)
{
    td_job_layout at = {.largest_job_words = TD_JOB_ENTRY_WORDS + shape->max_rows * TD_KV_WORDS,
                        .angle_words = td_rope_angle_floats(spec)};
    at.ring_end = TD_JOB_ENTRY_WORDS + shape->max_running * (TD_JOB_ENTRY_WORDS + TD_KV_WORDS) +
                  3 * at.largest_job_words;
    at.angles_at = at.ring_end;
    at.pages_at = at.angles_at + (uint64_t)(shape->max_rows + shape->max_running) * at.angle_words;
    for (uint32_t group = 0; group < spec->group_count; group++)
        at.slot_words += td_pages_listed(shape, group, TD_TIER_HOST);
    return at;
}

uint64_t td_job_table_bytes(const td_spec *spec, const td_exec_shape *shape)
{
    td_job_layout at = td_job_layout_of(spec, shape);
    return (at.pages_at + at.slot_words * shape->max_running) * sizeof(uint32_t);
}
