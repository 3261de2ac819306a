/* Running a layer's experts with the cache. The CPU has them all, and the GPU some:
 *
 *   GPU    router |       | hits   |      | combine, and on to the next router
 *                  \     /            /
 *   CPU             route | misses   |
 *
 * This thread deals each pick to one of the two. Either takes its picks as rows of their own: it
 * gathers their inputs, and multiplies with a map of one expert a row, which on the GPU names
 * seats. The results meet in one buffer, the hits first, and are combined in the order of the
 * picks, as without a cache. exec/picks.c has the ops. */
#include "exec/internal.h"
#include "exec/picks.h"

typedef struct picks {
    uint32_t segment, layer, rows;
    uint32_t per_row, count, hits;
} picks;

static const td_site *cpu_of(const td_exec *exec)
{
    return &exec->memory->sites[TD_CPU_SITE];
}

static const td_site *gpu_of(const td_exec *exec)
{
    return &exec->memory->sites[TD_CACHE_SITE];
}

/* The CPU reads it in place. */
static td_table cleared_cpu_table(const td_exec *exec)
{
    td_table table = {td_span_mapped(exec->memory->experts.tables[TD_TIER_HOST]), 0};
    td_table_clear(&table);
    return table;
}

static tandem_status run(td_exec *exec, const picks *p, td_program_kind kind, const char *name,
                         tandem_error *err)
{
    uint32_t site = kind == TD_PROGRAM_HITS ? TD_CACHE_SITE : TD_CPU_SITE;
    td_ticket after = kind == TD_PROGRAM_HITS ? exec->experts.last_landed : (td_ticket){0};
    td_program_key key = {.kind = kind,
                          .first = p->segment,
                          .end = p->segment + 1,
                          .rows = p->rows,
                          .caches_experts = site == TD_CACHE_SITE};
    td_program *program;
    TD_TRY(td_programs_get(&exec->programs, key, &program, err));
    return td_timeline_run(&exec->timelines[TD_TIMELINE_DEVICE], exec->memory->sites[site].device,
                           program, after,
                           (td_label){name, td_kernel_track(site), p->layer, p->rows}, err);
}

/* Afterwards both devices are done with the layer before, and so with all the buffers here. */
static tandem_status fetch_inputs(td_exec *exec, const picks *p, tandem_error *err)
{
    static const td_activation inputs[] = {TD_ACT_NORMED, TD_ACT_ROUTER_LOGITS};
    const td_site *gpu = gpu_of(exec);
    td_activation_set set = td_activation_bit(inputs[0]) | td_activation_bit(inputs[1]);
    td_span mail[TD_COUNT(inputs)];
    for (size_t i = 0; i < TD_COUNT(inputs); i++) {
        mail[i] = td_packed_rows(&gpu->at, set, p->rows, gpu->outbox, inputs[i]).span;
        td_copies_add(&exec->copies, td_rows_range(gpu->at.rows[inputs[i]], 0, p->rows), mail[i]);
    }
    TD_TRY(td_copy_on_site(exec, TD_CACHE_SITE, "rows out", err));
    TD_TRY(td_upload_while_waiting(exec, exec->timelines[TD_TIMELINE_DEVICE].issued, true, err));
    for (size_t i = 0; i < TD_COUNT(inputs); i++)
        memcpy(td_span_mapped(cpu_of(exec)->at.rows[inputs[i]].span), td_span_mapped(mail[i]),
               mail[i].size);
    return TANDEM_OK;
}

/* Leaves each pick's seat in `pick_seats`, and counts the hits. */
static tandem_status route(td_exec *exec, picks *p, tandem_error *err)
{
    td_expert_cache *cache = &exec->experts;
    td_table table = cleared_cpu_table(exec);
    *td_table_count(&table, TD_LIST_ROWS) = p->rows;
    TD_TRY(run(exec, p, TD_PROGRAM_ROUTE, "route", err));
    TD_TRY(td_timeline_drain(&exec->timelines[TD_TIMELINE_DEVICE], err));
    TD_TRY(td_poll_expert_uploads(exec, err));

    const uint32_t *experts = td_span_mapped(cpu_of(exec)->at.expert_map);
    for (uint32_t i = 0; i < p->count; i++) {
        cache->pick_seats[i] = td_pick_expert(cache, p->layer, experts[i]);
        if (cache->pick_seats[i] != TD_NONE)
            p->hits++;
    }
    if (cache->counts_picks) {
        exec->counters.expert_picks += p->count;
        exec->counters.expert_hits += p->hits;
    }
    return TANDEM_OK;
}

/* Gives a pick a row of its own, and returns that. */
static uint32_t add_pick(td_table *table, uint32_t input_row)
{
    uint32_t row = (*td_table_count(table, TD_LIST_ROWS))++;
    td_table_add_move(table, TD_LIST_GATHER, input_row, row);
    return row;
}

static tandem_status start_misses(td_exec *exec, const picks *p, tandem_error *err)
{
    td_table table = cleared_cpu_table(exec);
    uint32_t *map = td_span_mapped(cpu_of(exec)->at.expert_map);
    for (uint32_t i = 0; i < p->count; i++) {
        if (exec->experts.pick_seats[i] == TD_NONE)
            map[add_pick(&table, i / p->per_row)] = map[i];
    }
    return run(exec, p, TD_PROGRAM_MISSES, "missed experts", err);
}

static void write_gpu_table(td_exec *exec, const picks *p)
{
    td_table *table = &exec->experts.table;
    const uint32_t *seats = exec->experts.pick_seats;
    uint32_t *map = td_span_mapped(exec->memory->experts.map_up);
    td_table_clear(table);
    for (uint32_t i = 0; i < p->count; i++) {
        if (seats[i] != TD_NONE)
            map[add_pick(table, i / p->per_row)] = seats[i];
    }
    for (uint32_t i = 0, hit = 0, miss = p->hits; i < p->count; i++)
        td_table_add_move(table, TD_LIST_RESULTS, seats[i] == TD_NONE ? miss++ : hit++, i);
}

static void add_upload(td_exec *exec, td_span upload, const void *words, uint32_t count, td_span to)
{
    upload.size = count * sizeof(uint32_t);
    memcpy(td_span_mapped(upload), words, upload.size);
    td_copies_add(&exec->copies, upload, to);
}

/* The GPU also gets all that it needs to combine the results. */
static tandem_status start_hits(td_exec *exec, const picks *p, tandem_error *err)
{
    const td_expert_buffers *buffers = &exec->memory->experts;
    const td_site *gpu = gpu_of(exec);
    const td_table *table = &exec->experts.table;
    write_gpu_table(exec, p);
    add_upload(exec, buffers->table_up, table->words, table->used, buffers->tables[TD_TIER_DEVICE]);
    add_upload(exec, buffers->weights_up, td_span_mapped(cpu_of(exec)->at.expert_weights), p->count,
               gpu->at.expert_weights);
    if (p->hits)
        td_copies_add(&exec->copies, td_subspan(buffers->map_up, 0, p->hits * sizeof(uint32_t)),
                      gpu->at.expert_map);
    TD_TRY(td_copy_on_site(exec, TD_CACHE_SITE, "picks", err));
    if (p->hits == 0)
        return TANDEM_OK;
    TD_TRY(run(exec, p, TD_PROGRAM_HITS, "cached experts", err));
    exec->experts.layers[p->layer].readers = td_device_latest(gpu->device, TD_QUEUE_COMPUTE);
    return TANDEM_OK;
}

/* Uploads take bandwidth from the CPU now, which only empty seats are worth. */
static tandem_status finish_misses(td_exec *exec, const picks *p, uint64_t serial,
                                   tandem_error *err)
{
    const td_recency *recency = &exec->experts.layers[p->layer].recency;
    TD_TRY(td_upload_while_waiting(exec, serial, recency->seated < recency->seats, err));

    td_rows results = exec->memory->experts.results;
    td_rows missed = {gpu_of(exec)->missed_up.on[TD_TIER_DEVICE], results.stride};
    uint32_t misses = p->count - p->hits;
    td_copies_add(&exec->copies, td_rows_range(missed, 0, misses),
                  td_rows_range(results, p->hits, misses));
    return td_copy_on_site(exec, TD_CACHE_SITE, "rows in", err);
}

tandem_status td_run_picks(td_exec *exec, const td_program_key *key, tandem_error *err)
{
    uint32_t layer = exec->graph->segments[key->first].layer;
    uint32_t per_row = exec->spec->layers[layer].ffn.experts.picks;
    picks p = {.segment = key->first,
               .layer = layer,
               .rows = key->rows,
               .per_row = per_row,
               .count = key->rows * per_row};
    TD_TRY(fetch_inputs(exec, &p, err));
    TD_TRY(route(exec, &p, err));
    if (p.hits == p.count)
        return start_hits(exec, &p, err);

    TD_TRY(start_misses(exec, &p, err)); /* they take longer, so they start first */
    uint64_t misses_done = exec->timelines[TD_TIMELINE_DEVICE].issued;
    TD_TRY(start_hits(exec, &p, err));
    return finish_misses(exec, &p, misses_done, err);
}
