#include "diagnostics/simulate/timed.h"

#include <string.h>
#include <time.h>

#include "diagnostics/simulate/random.h"
#include "os/thread.h"

/* The time of any work is off by up to this share. */
#define NOISE 0.04

/* Each timeline stalls for this long about once in this much work. */
#define STALL_NS 5e6
#define STALL_EVERY_NS 2e9

/* The engine's thread, on the virtual clock: between steps, for a submission, and to write a row
 * and a page's number into a table. */
#define ENGINE_NS 100e3
#define SUBMITTING_NS 10e3
#define TABLE_ROW_NS 100.0
#define TABLE_PAGE_NS 2.0

/* A sleep may overshoot by about this much, so the end of a wait is spent yielding. */
#define SLEEP_SLACK_NS 150000U

/* In the trace, after a track for each timeline. */
#define STEPS_TRACK TD_TIMELINES

tandem_status sim_timed_init(sim_timed *timed, uint64_t seed, const char *trace_path,
                             tandem_error *err)
{
    static const char *const names[] = {"GPU", "GPU copy", "CPU attention", "CPU copy", "steps"};
    memset(timed, 0, sizeof(*timed));
    timed->random = seed;
    if (trace_path)
        TD_TRY(td_trace_open(trace_path, &timed->trace, err));
    for (uint32_t timeline = 0; timed->trace && timeline < TD_COUNT(names); timeline++)
        td_trace_name_track(timed->trace, timeline, "", names[timeline]);
    return TANDEM_OK;
}

void sim_timed_wrap(sim_timed *timed, const td_machine **machine, void **self)
{
    timed->inner = *machine;
    timed->inner_self = *self;
    *machine = &sim_timed_calls;
    *self = timed;
}

static void trace(const sim_timed *t, td_slice slice)
{
    uint64_t origin_ns = t->inner ? 0 : td_trace_origin_ns(t->trace);
    slice.start_ns += origin_ns;
    slice.end_ns += origin_ns;
    td_trace_add(t->trace, &slice);
}

static uint64_t now_ns(void *self)
{
    const sim_timed *t = self;
    return t->inner ? td_now_ns() : t->now_ns;
}

static void pass_time_until(sim_timed *t, uint64_t end_ns)
{
    t->now_ns = TD_MAX(t->now_ns, end_ns);
    for (uint64_t now; t->inner && (now = td_now_ns()) < end_ns;) {
        uint64_t ns = TD_MIN(TD_SUB_OR_ZERO(end_ns - now, SLEEP_SLACK_NS), 999999999U);
        if (ns)
            nanosleep(&(struct timespec){0, (long)ns}, NULL);
        else
            td_thread_yield();
    }
}

static const td_costs *gpu_costs(const sim_timed *t)
{
    return &t->truth.scenario->costs[SIM_GPU_SITE];
}

static const td_model *model_of(const sim_timed *t)
{
    return t->truth.scenario->sizes.model;
}

static void write_table(sim_timed *t, double rows, double tokens)
{
    t->now_ns += (uint64_t)(rows * TABLE_ROW_NS + tokens / TD_PAGE_TOKENS * TABLE_PAGE_NS);
}

/* Something else takes the cores or the memory bandwidth that the CPU's attention would have had.
 */
static void delay_host(sim_timed *t, double ns)
{
    sim_timeline *host = &t->timelines[TD_TIMELINE_HOST];
    if (!t->inner)
        host->free_ns = TD_MAX(host->free_ns, t->now_ns) + (uint64_t)ns;
}

/* Work starts a hand-off after `queued_ns`, or when its timeline is free. */
static uint64_t add_work(sim_timed *t, td_timeline_id which, const char *name, uint64_t queued_ns,
                         double ns, uint64_t inner)
{
    sim_timeline *timeline = &t->timelines[which];
    ns *= 1 + NOISE * (2 * sim_uniform(&t->random) - 1);
    ns += sim_uniform(&t->random) * STALL_EVERY_NS < ns ? STALL_NS : 0;
    uint64_t start = queued_ns + (uint64_t)gpu_costs(t)->hand_off_ns,
             at = ++timeline->count % SIM_MARKS;
    timeline->free_ns = TD_MAX(timeline->free_ns, start) + (uint64_t)ns;
    timeline->marks[at].end_ns = timeline->free_ns;
    timeline->marks[at].busy_ns = (uint64_t)ns;
    timeline->marks[at].inner = inner;
    if (t->trace)
        trace(t,
              (td_slice){name, which, timeline->free_ns - (uint64_t)ns, timeline->free_ns, {{0}}});
    return timeline->count;
}

static void add_time(sim_time *sum, sim_time more)
{
    for (uint32_t site = 0; site < SIM_SITES; site++)
        sum->ns[site] += more.ns[site];
}

/* The CPU's weights wait for its attention, and the other way round. When paced, the CPU has really
 * done its part since `called_ns`: in turn with the GPU's, or beside it if that was copying. */
static uint64_t submit(sim_timed *t, const char *name, uint64_t called_ns, sim_time time,
                       uint64_t inner)
{
    sim_timeline *device = &t->timelines[TD_TIMELINE_DEVICE];
    double ns = time.ns[SIM_GPU_SITE];
    t->now_ns += (uint64_t)SUBMITTING_NS;
    if (!t->inner && time.ns[TD_CPU_SITE] > 0) {
        device->free_ns = TD_MAX(device->free_ns, t->timelines[TD_TIMELINE_HOST].free_ns);
        delay_host(t, time.ns[TD_CPU_SITE]);
        ns += time.ns[TD_CPU_SITE];
    }
    bool was_beside = t->inner && time.ns[TD_CPU_SITE] <= 0;
    return add_work(t, TD_TIMELINE_DEVICE, name, was_beside ? called_ns : now_ns(t), ns, inner);
}

static sim_rows main_rows(const sim_timed *t, const td_plan *step)
{
    sim_rows all = {.work = step->main,
                    .streams_weights =
                        td_streams_weights(t->truth.placement, step->main.rows, step->is_whole)};
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++)
        all.requests += e->is_visitor ? 0 : 1;
    return all;
}

/* Only those that give an output go through the tail, unless a prompt is scored (exec/step.h). */
static sim_rows tail_rows(const td_plan *step, sim_rows all)
{
    uint32_t decodes = 0, last_rows = 0;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (e->output_count > 1)
            return all;
        if (!e->is_decode)
            last_rows += e->output_count;
        else if (!e->is_visitor)
            decodes++;
    }
    sim_rows tail = all;
    tail.streams_weights = false;
    tail.work.rows = tail.requests = decodes + last_rows;
    tail.work.attention[TD_TIER_DEVICE].pairs *= last_rows / TD_MAX(all.work.rows - decodes, 1.0);
    if (last_rows == 0)
        tail.work.streamed_pages = 0;
    return tail;
}

static const sim_rows *rows_in(const sim_timed *t, uint32_t stage)
{
    const td_graph *graph = &model_of(t)->graph;
    bool is_tail = graph->tail_stage < graph->attention_count && stage >= graph->tail_stage;
    return is_tail ? &t->tail : &t->main;
}

static uint32_t outputs_of(const td_plan *step)
{
    uint32_t outputs = 0;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++)
        outputs += e->output_count;
    return outputs;
}

/* As the executor does, only in steps without prefill. */
static void count_hits(sim_timed *t, const td_plan *step)
{
    uint32_t rows = step->main.rows;
    if (rows == 0 || t->main.streams_weights || !td_uses_expert_cache(t->truth.placement, rows))
        return;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (!e->is_decode)
            return;
    }
    t->cached_rows += rows;
    t->hit_rows += rows * sim_hit_share(&t->truth, rows);
}

static tandem_status begin(void *self, const td_plan *step, tandem_error *err)
{
    sim_timed *t = self;
    const td_load *loads = step->main.attention;
    sim_renew_cache(&t->truth, t->kv, t->cache_ns);
    t->cache_ns = t->stage_ns = 0;
    t->main = main_rows(t, step);
    t->tail = tail_rows(step, t->main);
    count_hits(t, step);
    t->now_ns += (uint64_t)ENGINE_NS;
    write_table(t, step->main.rows, loads[TD_TIER_DEVICE].tokens + loads[TD_TIER_HOST].tokens);
    return t->inner ? t->inner->begin(t->inner_self, step, err) : TANDEM_OK;
}

/* For the main rows, with any visitors among them. Weights that stream were on their way during the
 * stage before. */
static sim_time main_stage_time(sim_timed *t, uint32_t stage, const sim_rows *rows)
{
    sim_time time = sim_stage_time(&t->truth, stage, rows);
    double wait_ns = sim_upload_wait_ns(&t->truth, stage, rows, t->stage_ns, time.ns[SIM_GPU_SITE]);
    t->stage_ns = time.ns[SIM_GPU_SITE];
    time.ns[SIM_GPU_SITE] += wait_ns;
    return time;
}

static sim_time attention_time(sim_timed *t, uint32_t layer)
{
    sim_time time = sim_attention_time(&t->truth, layer, rows_in(t, layer));
    t->stage_ns += time.ns[SIM_GPU_SITE];
    return time;
}

static tandem_status whole(void *self, const td_plan *step, uint64_t *serial, tandem_error *err)
{
    sim_timed *t = self;
    uint64_t called_ns = now_ns(t);
    if (t->inner)
        TD_TRY(t->inner->whole(t->inner_self, step, serial, err));
    uint32_t layers = model_of(t)->graph.attention_count;
    sim_time time = {.ns[SIM_GPU_SITE] = SIM_SUBMISSION_NS};
    td_stages stages = td_stages_of(step, layers);
    for (uint32_t stage = stages.first; stage < stages.end; stage++) {
        add_time(&time, main_stage_time(t, stage, rows_in(t, stage)));
        if (stage < layers)
            add_time(&time, attention_time(t, stage));
    }
    add_time(&time, sim_head_time(&t->truth, outputs_of(step)));
    *serial = submit(t, "whole step", called_ns, time, *serial);
    return TANDEM_OK;
}

static tandem_status dense(void *self, const td_stage_batch *batch, uint64_t *serial,
                           tandem_error *err)
{
    sim_timed *t = self;
    uint64_t called_ns = now_ns(t);
    if (t->inner)
        TD_TRY(t->inner->dense(t->inner_self, batch, serial, err));
    sim_rows rows = batch->has_main ? *rows_in(t, batch->stage) : (sim_rows){0};
    rows.work.rows += batch->visitor_count;
    rows.requests += batch->visitor_count;
    sim_time time = batch->has_main ? main_stage_time(t, batch->stage, &rows)
                                    : sim_stage_time(&t->truth, batch->stage, &rows);
    time.ns[SIM_GPU_SITE] += gpu_costs(t)->launch_ns / 2; /* the other half is its attention's */
    write_table(t, batch->visitor_count, batch->stage == 0 ? batch->visitor_tokens : 0);
    *serial = submit(t, batch->has_main ? "dense" : "extra dense", called_ns, time,
                     t->inner ? *serial : 0);
    return TANDEM_OK;
}

static tandem_status attend(void *self, const td_plan *step, uint32_t layer, tandem_error *err)
{
    sim_timed *t = self;
    uint64_t called_ns = now_ns(t);
    if (t->inner)
        TD_TRY(t->inner->attend(t->inner_self, step, layer, err));
    sim_time time = attention_time(t, layer);
    time.ns[SIM_GPU_SITE] += gpu_costs(t)->launch_ns / 2;
    submit(t, "attend", called_ns, time, 0);
    return TANDEM_OK;
}

static tandem_status host_attend(void *self, const td_stage_batch *batch, uint64_t *serial,
                                 tandem_error *err)
{
    sim_timed *t = self;
    td_load load = batch->has_main ? batch->step->main.attention[TD_TIER_HOST] : (td_load){0};
    double tokens = load.tokens + load.pairs + batch->visitor_tokens;
    t->host_tokens += tokens;
    if (t->inner) {
        TD_TRY(t->inner->host_attend(t->inner_self, batch, serial, err));
        t->timelines[TD_TIMELINE_HOST].marks[*serial % SIM_MARKS].end_ns = td_now_ns();
        return TANDEM_OK;
    }
    double rows = load.rows + batch->visitor_count;
    double ns = sim_host_attention_ns(&t->truth, rows, tokens, load.reread);
    if (batch->has_main && load.reread > 0)
        ns = TD_MAX(ns, sim_host_memory_ns(&t->truth, tokens, batch->step->main.streamed_pages));
    write_table(t, rows, 0);
    *serial = add_work(t, TD_TIMELINE_HOST, "attend", now_ns(t), ns, 0);
    return TANDEM_OK;
}

static tandem_status head(void *self, const td_plan *step, uint64_t *serial, tandem_error *err)
{
    sim_timed *t = self;
    if (t->inner)
        TD_TRY(t->inner->head(t->inner_self, step, serial, err));
    sim_time time = sim_head_time(&t->truth, outputs_of(step));
    time.ns[SIM_GPU_SITE] += SIM_SUBMISSION_NS;
    *serial = submit(t, "head", now_ns(t), time, *serial);
    return TANDEM_OK;
}

static tandem_status draw(void *self, const td_plan *step, uint64_t *serial, tandem_error *err)
{
    sim_timed *t = self;
    uint64_t called_ns = now_ns(t);
    if (t->inner)
        TD_TRY(t->inner->draw(t->inner_self, step, serial, err));
    *serial =
        submit(t, "draw", called_ns, (sim_time){.ns[SIM_GPU_SITE] = SIM_SUBMISSION_NS}, *serial);
    return TANDEM_OK;
}

/* The share of its read rate that the CPU loses while the bus runs, since both use its memory. */
static double share_lost_to_bus(const sim_card *card)
{
    if (!card->name)
        return 0;
    double left = sim_dram_rate(card->host_gb_per_s) - card->bus_gb_per_s;
    return 1 - TD_MIN(TD_MAX(left / card->host_gb_per_s, 0), 1);
}

static tandem_status move(void *self, const td_plan *step, td_tier side, td_tier to,
                          uint64_t *serial, tandem_error *err)
{
    sim_timed *t = self;
    if (t->inner)
        TD_TRY(t->inner->move(t->inner_self, step, side, to, serial, err));
    double pages = 0;
    for (uint32_t i = 0; i < step->migration_count; i++)
        pages += step->migrations[i].move.to.tier == to;
    pages *= (double)model_of(t)->graph.attention_count / model_of(t)->spec.group_count;
    if (side == TD_TIER_DEVICE) {
        double ns = pages * gpu_costs(t)->bus_page_ns;
        delay_host(t, ns * share_lost_to_bus(&t->truth.scenario->card));
        *serial = add_work(t, TD_TIMELINE_BUS, "move", now_ns(t), ns, *serial);
    } else if (!t->inner) {
        double ns = pages * gpu_costs(t)->host_page_ns;
        delay_host(t, ns);
        *serial = add_work(t, TD_TIMELINE_HOST_COPY, "move", now_ns(t), ns, 0);
    }
    return TANDEM_OK;
}

static tandem_status end(void *self, const td_plan *step, tandem_error *err)
{
    sim_timed *t = self;
    if (!td_streams_weights(t->truth.placement, step->main.rows, step->is_whole))
        t->cache_ns += (double)step->result.duration_ns;
    if (t->trace)
        trace(t, (td_slice){td_schedule_name(step->schedule),
                            STEPS_TRACK,
                            step->result.started_ns,
                            step->result.started_ns + step->result.duration_ns,
                            {{"predicted_us", step->predicted_ns / 1000},
                             {"actual_us", step->result.duration_ns / 1000},
                             {"rows", step->main.rows},
                             {"stride", step->stride},
                             {"drafts", step->drafts.count}}});
    return t->inner ? t->inner->end(t->inner_self, step, err) : TANDEM_OK;
}

/* The CPU says only how long a job took. It began when it was queued, which its mark has in place
 * of its end, or when the one before it ended. */
static void count_real_job(sim_timed *t, uint64_t serial, uint64_t busy_ns)
{
    sim_timeline *host = &t->timelines[TD_TIMELINE_HOST];
    uint64_t start_ns = TD_MAX(host->free_ns, host->marks[serial % SIM_MARKS].end_ns);
    host->free_ns = start_ns + busy_ns;
    t->host_busy_ns += (double)busy_ns;
    if (t->trace)
        trace(t, (td_slice){"attend", TD_TIMELINE_HOST, start_ns, host->free_ns, {{0}}});
}

static tandem_status wait_for(void *self, td_mark mark, bool blocks, uint64_t *busy_ns,
                              tandem_error *err)
{
    sim_timed *t = self;
    if (t->inner && (mark.timeline == TD_TIMELINE_HOST || mark.timeline == TD_TIMELINE_HOST_COPY)) {
        TD_TRY(t->inner->wait(t->inner_self, mark, blocks, busy_ns, err));
        if (busy_ns)
            count_real_job(t, mark.serial, *busy_ns);
        return TANDEM_OK;
    }
    const sim_timeline *timeline = &t->timelines[mark.timeline];
    uint64_t at = mark.serial % SIM_MARKS;
    if (!blocks && now_ns(t) < timeline->marks[at].end_ns)
        return TANDEM_E_TIMEOUT;
    pass_time_until(t, timeline->marks[at].end_ns);
    if (busy_ns)
        *busy_ns = timeline->marks[at].busy_ns;
    mark.serial = timeline->marks[at].inner;
    return t->inner ? t->inner->wait(t->inner_self, mark, true, NULL, err) : TANDEM_OK;
}

const td_machine sim_timed_calls = {begin, whole, dense,    attend, host_attend, head,
                                    move,  end,   wait_for, now_ns, draw};
