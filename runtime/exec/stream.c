/* Prefill reads host pages on the device, since the CPU is far too slow for many rows; a decode
 * with drafts reads some of them there. They go a *ring* at a time:
 *
 *   the CPU gathers pages in staging, behind their table -> one copy takes both to the device
 *     -> the device attends to them, and merges that into the layer's result
 *
 * Two rings take turns, so one is filled while the other is read. All the CPU's workers gather,
 * unless they have attention to do; then its copy thread does. */
#include "exec/internal.h"

/* The rows of one request in one layer. */
typedef struct streamer {
    td_exec *exec;
    const td_row *rows; /* the stage's main rows */
    uint32_t segment, group, site;
    bool streams_weights;
    uint32_t layer; /* that has the pages */
    uint32_t first_row, end_row;
    uint32_t next; /* the first page in the request's table that has not been looked at */
    uint32_t base; /* the host tokens in earlier rings */
    uint32_t end;  /* of the host tokens that stream */
} streamer;

/* Adds the copies of the next host pages, and returns their number. */
static uint32_t gather(streamer *s, td_span to)
{
    td_exec *exec = s->exec;
    const td_exec_shape *shape = exec->step.shape;
    const td_page_table *table = &s->rows[s->first_row].sequence->request.kv.tables[s->group];
    uint32_t most = TD_MIN(td_pages_for(TD_SUB_OR_ZERO(s->end, s->base)), shape->ring_pages);
    const td_timeline *jobs = &exec->timelines[TD_TIMELINE_HOST];
    bool cpu_is_idle = jobs->done == jobs->issued;
    uint32_t count = 0;
    for (; s->next < table->end && count < most; s->next++) {
        if (table->pages[s->next].tier != TD_TIER_HOST)
            continue;
        td_span page = td_page_span(exec->memory, s->layer, table->pages[s->next]);
        td_span staged = td_subspan(to, td_ring_table_bytes(shape) + count++ * page.size, 0);
        if (cpu_is_idle)
            td_add_for_workers(exec, page, staged);
        else
            td_copies_add(&exec->copies, page, staged);
    }
    return count;
}

/* The ring's pages are numbered from 0. Each row sees the part of its streamed view that is in
 * them. */
static void write_table(const streamer *s, uint32_t pages)
{
    td_table *table = &s->exec->stage_table;
    td_table_clear(table);
    uint32_t pages_at = table->used, tokens = pages * TD_PAGE_TOKENS;
    for (uint32_t page = 0; page < pages; page++)
        td_table_put(table, &page, 1);
    for (uint32_t i = s->first_row; i < s->end_row; i++) {
        const td_view *view = &s->rows[i].streamed[s->group];
        uint32_t record[TD_KV_WORDS] = {
            [TD_KV_ROW] = i,
            [TD_KV_APPEND] = TD_NONE,
            [TD_KV_PAGES_AT] = pages_at,
            [TD_KV_BEGIN] = TD_SUB_OR_ZERO(view->begin, s->base),
            [TD_KV_END] = TD_MIN(TD_SUB_OR_ZERO(view->end, s->base), tokens),
        };
        if (record[TD_KV_BEGIN] < record[TD_KV_END])
            td_table_add(table, TD_LIST_KV, record, TD_KV_WORDS);
    }
    const uint32_t *record = td_table_records(table, TD_LIST_KV);
    for (uint32_t i = 0; i < *td_table_count(table, TD_LIST_KV); i++, record += TD_KV_WORDS)
        td_table_add_merge(table, record[TD_KV_ROW], record[TD_KV_ROW], true);
}

static tandem_status attend(const streamer *s, uint32_t half, uint32_t pages, tandem_error *err)
{
    td_exec *exec = s->exec;
    const td_site *site = &exec->memory->sites[s->site];
    td_timeline *timeline = &exec->timelines[TD_TIMELINE_DEVICE];
    td_ticket *reader = &exec->sites[s->site].ring_readers[half];
    uint32_t rows = s->end_row - s->first_row;
    td_span staged = site->ring_uploads[half].on[TD_TIER_DEVICE];
    staged.size =
        td_ring_table_bytes(exec->step.shape) + pages * td_layer_page_bytes(exec->spec, s->layer);
    td_copies_add(&exec->copies, staged, site->rings[half]);
    TD_TRY(td_timeline_copy(&exec->timelines[TD_TIMELINE_BUS], site->device, &exec->copies, *reader,
                            (td_label){"stream", td_copy_track(s->site), s->layer, rows}, err));

    td_program *program;
    td_program_key key = {.kind = TD_PROGRAM_RING,
                          .first = s->segment,
                          .rows = rows,
                          .turn = half,
                          .streams_weights = s->streams_weights};
    TD_TRY(td_programs_get(&exec->programs, key, &program, err));
    TD_TRY(td_timeline_run(
        timeline, site->device, program, td_device_latest(site->device, TD_QUEUE_TRANSFER),
        (td_label){"attend to ring", td_kernel_track(s->site), s->layer, rows}, err));
    *reader = td_device_latest(site->device, TD_QUEUE_COMPUTE);
    exec->rings_read[half] = timeline->issued;
    exec->counters.pages_streamed += pages;
    exec->counters.streamed_kv_bytes += pages * td_layer_page_bytes(exec->spec, s->layer);
    return TANDEM_OK;
}

static tandem_status stream_request(streamer *s, tandem_error *err)
{
    td_exec *exec = s->exec;
    for (;;) {
        uint32_t half = exec->next_ring;
        const td_staging *staging = &exec->memory->sites[s->site].ring_uploads[half];
        uint32_t pages = gather(s, staging->on[TD_TIER_HOST]);
        if (pages == 0)
            return TANDEM_OK;
        exec->next_ring = 1 - half;

        /* The copies are only listed so far, and start once the ring has been read. */
        TD_TRY(td_timeline_wait(&exec->timelines[TD_TIMELINE_DEVICE], exec->rings_read[half], true,
                                err));
        /* The trace needs the program's time before it runs again. */
        TD_TRY(td_timeline_trace(&exec->timelines[TD_TIMELINE_DEVICE], err));
        td_timeline_poll(&exec->timelines[TD_TIMELINE_BUS]);
        TD_TRY(td_copy_on_host(exec, "gather", err));
        TD_TRY(td_copy_with_workers(exec, err));
        write_table(s, pages);
        memcpy(td_span_mapped(staging->on[TD_TIER_DEVICE]), exec->stage_table.words,
               exec->stage_table.used * sizeof(uint32_t));
        TD_TRY(td_timeline_drain(&exec->timelines[TD_TIMELINE_HOST_COPY], err));
        TD_TRY(attend(s, half, pages, err));
        s->base += pages * TD_PAGE_TOKENS;
    }
}

tandem_status td_stream_pages(td_exec *exec, uint32_t stage, tandem_error *err)
{
    const td_step *step = &exec->step;
    td_main_rows main = td_main_rows_in(step, stage);
    uint32_t segment = exec->graph->attentions[stage];
    uint32_t layer = td_page_owner(exec->spec, td_layer_after_stage(exec->graph, stage));
    uint32_t group = exec->spec->layers[layer].group;
    bool streams_weights = td_stage_streams_weights(step, stage);
    for (uint32_t first = 0, end = 0; step->streams && first < main.count; first = end) {
        const td_sequence *sequence = main.rows[first].sequence;
        end += td_rows_run(&main.rows[first], main.rows + main.count);
        streamer s = {.exec = exec,
                      .rows = main.rows,
                      .segment = segment,
                      .layer = layer,
                      .group = group,
                      .site = td_site_of(td_route(exec->memory, streams_weights), segment),
                      .streams_weights = streams_weights,
                      .first_row = first,
                      .end_row = end,
                      .next = sequence->request.kv.tables[group].first};
        for (uint32_t i = first; i < end; i++)
            s.end = TD_MAX(s.end, main.rows[i].streamed[group].end);
        TD_TRY(stream_request(&s, err));
    }
    return TANDEM_OK;
}
