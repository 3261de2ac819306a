#include "exec/jobs.h"

#include "model/rope.h"

td_jobs td_jobs_in(td_span table, const td_spec *spec, const td_exec_shape *shape)
{
    return (td_jobs){spec, shape, table, td_job_layout_of(spec, shape), .next = TD_JOB_ENTRY_WORDS};
}

static uint32_t angles_at(const td_jobs *jobs, const td_row *row)
{
    return (uint32_t)jobs->layout.angles_at + row->hand_off * jobs->layout.angle_words;
}

static uint32_t pages_at(const td_jobs *jobs, const td_row *row, uint32_t group)
{
    uint64_t at = jobs->layout.pages_at + row->sequence->request.slot * jobs->layout.slot_words;
    for (uint32_t earlier = 0; earlier < group; earlier++)
        at += td_pages_listed(jobs->shape, earlier, TD_TIER_HOST);
    return (uint32_t)at;
}

void td_jobs_prepare(td_jobs *jobs, const td_row *rows, uint32_t count)
{
    uint32_t *words = td_span_mapped(jobs->table);
    for (uint32_t group = 0; group < jobs->spec->group_count; group++)
        td_pages_list(&rows->sequence->request.kv.tables[group], TD_TIER_HOST,
                      words + pages_at(jobs, rows, group));
    for (const td_row *row = rows; row < rows + count; row++) {
        float angles[TD_MAX_ANGLE_FLOATS];
        td_rope_angles(jobs->spec, row->sequence->request.is_long, row->position, angles);
        memcpy(words + angles_at(jobs, row), angles, jobs->layout.angle_words * sizeof(float));
    }
}

void td_job_begin(td_jobs *jobs)
{
    bool fits = jobs->next + jobs->layout.largest_job_words <= jobs->layout.ring_end;
    jobs->job_at = fits ? jobs->next : TD_JOB_ENTRY_WORDS;
    jobs->next = jobs->job_at + TD_JOB_ENTRY_WORDS;
}

void td_job_add(td_jobs *jobs, const td_row *row, uint32_t group)
{
    const td_view *view = &row->views[group][TD_TIER_HOST];
    uint32_t *record = (uint32_t *)td_span_mapped(jobs->table) + jobs->next;
    record[TD_KV_ROW] = row->hand_off;
    record[TD_KV_ANGLES_AT] = angles_at(jobs, row) + td_rope_offset(jobs->spec, group);
    record[TD_KV_APPEND] = view->append;
    record[TD_KV_PAGES_AT] = pages_at(jobs, row, group);
    record[TD_KV_BEGIN] = view->begin;
    record[TD_KV_END] = view->end;
    jobs->next += TD_KV_WORDS;
}

uint32_t td_job_end(td_jobs *jobs, td_copy *out)
{
    uint32_t first = jobs->job_at + TD_JOB_ENTRY_WORDS, rows = (jobs->next - first) / TD_KV_WORDS;
    if (rows == 0) {
        jobs->next = jobs->job_at;
        return 0;
    }
    uint32_t *entry = (uint32_t *)td_span_mapped(jobs->table) + jobs->job_at;
    entry[TD_LIST_AT((size_t)TD_JOB_LIST)] = first;
    entry[TD_LIST_COUNT(TD_JOB_LIST)] = rows;
    *out = (td_copy){jobs->table.buffer, jobs->table.buffer,
                     jobs->table.offset + jobs->job_at * sizeof(uint32_t), jobs->table.offset,
                     TD_JOB_ENTRY_WORDS * sizeof(uint32_t)};
    return rows;
}
