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

/* The engine's own work between steps, on the virtual clock. */
#define ENGINE_NS 100000U

/* A sleep may overshoot by about this much, so the end of a wait is spent yielding. */
#define SLEEP_SLACK_NS 150000U

/* In the trace, after a track for each timeline. */
#define STEPS_TRACK TD_TIMELINES

tandem_status sim_timed_init(sim_timed *timed, const td_costs *truth, const td_spec *spec,
                             uint64_t seed, const char *trace_path, tandem_error *err)
{
    static const char *const names[] = {"GPU", "GPU copy", "CPU attention", "CPU copy", "steps"};
    memset(timed, 0, sizeof(*timed));
    timed->truth = truth;
    timed->layers = td_attention_count(spec);
    timed->groups = spec->group_count;
    timed->random = seed;
    if (trace_path)
        TD_TRY(td_trace_open(trace_path, &timed->trace, err));
    for (uint32_t timeline = 0; timed->trace && timeline < TD_COUNT(names); timeline++)
        td_trace_name_track(timed->trace, timeline, "", names[timeline]);
    return TANDEM_OK;
}

void sim_timed_wrap(void *user, const td_machine **machine, void **self)
{
    sim_timed *t = user;
    t->inner = *machine;
    t->inner_self = *self;
    *machine = &sim_timed_calls;
    *self = t;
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

/* Work starts a hand-off after it is queued, or when its timeline is free. */
static uint64_t add_work(sim_timed *t, td_timeline_id which, const char *name, double ns,
                         uint64_t inner)
{
    sim_timeline *timeline = &t->timelines[which];
    ns *= 1 + NOISE * (2 * sim_uniform(&t->random) - 1);
    ns += sim_uniform(&t->random) * STALL_EVERY_NS < ns ? STALL_NS : 0;
    uint64_t start = now_ns(t) + (uint64_t)t->truth->hand_off_ns,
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

static double attention_ns(const sim_timed *t, const td_plan *step)
{
    const td_costs *c = t->truth;
    const td_load *load = &step->main.attention[TD_TIER_DEVICE];
    return td_attention_ns(&c->device_attention, load->rows, load->tokens) +
           td_curve_at(&c->prefill, load->pairs) +
           step->main.streamed_pages * (c->bus_page_ns + c->host_page_ns);
}

static double head_ns(const sim_timed *t, const td_plan *step)
{
    uint32_t outputs = 0;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++)
        outputs += e->output_count;
    return td_curve_at(&t->truth->head, outputs);
}

static tandem_status begin(void *self, const td_plan *step, tandem_error *err)
{
    sim_timed *t = self;
    t->now_ns += ENGINE_NS;
    return t->inner ? t->inner->begin(t->inner_self, step, err) : TANDEM_OK;
}

static tandem_status whole(void *self, const td_plan *step, uint64_t *serial, tandem_error *err)
{
    sim_timed *t = self;
    if (t->inner)
        TD_TRY(t->inner->whole(t->inner_self, step, serial, err));
    double layer_ns = td_curve_at(&t->truth->dense, step->main.rows) + attention_ns(t, step);
    *serial = add_work(t, TD_TIMELINE_DEVICE, "whole step", t->layers * layer_ns + head_ns(t, step),
                       *serial);
    return TANDEM_OK;
}

static tandem_status dense(void *self, const td_stage_batch *batch, uint64_t *serial,
                           tandem_error *err)
{
    sim_timed *t = self;
    if (t->inner)
        TD_TRY(t->inner->dense(t->inner_self, batch, serial, err));
    uint32_t rows = (batch->has_main ? batch->step->main.rows : 0) + batch->visitor_count;
    double ns =
        td_curve_at(&t->truth->dense, rows) * td_stage_share(t->truth, batch->stage, t->layers);
    *serial = add_work(t, TD_TIMELINE_DEVICE, batch->has_main ? "dense" : "extra dense",
                       ns + t->truth->launch_ns, t->inner ? *serial : 0);
    return TANDEM_OK;
}

static tandem_status attend(void *self, const td_plan *step, uint32_t layer, tandem_error *err)
{
    sim_timed *t = self;
    if (t->inner)
        TD_TRY(t->inner->attend(t->inner_self, step, layer, err));
    add_work(t, TD_TIMELINE_DEVICE, "attend", attention_ns(t, step), 0);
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
    double ns =
        td_attention_ns(&t->truth->host_attention, load.rows + batch->visitor_count, tokens);
    *serial = add_work(t, TD_TIMELINE_HOST, "attend", ns, 0);
    return TANDEM_OK;
}

static tandem_status head(void *self, const td_plan *step, uint64_t *serial, tandem_error *err)
{
    sim_timed *t = self;
    if (t->inner)
        TD_TRY(t->inner->head(t->inner_self, step, serial, err));
    *serial = add_work(t, TD_TIMELINE_DEVICE, "head", head_ns(t, step), *serial);
    return TANDEM_OK;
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
    pages *= (double)t->layers / t->groups;
    if (side == TD_TIER_DEVICE) {
        *serial = add_work(t, TD_TIMELINE_BUS, "move", pages * t->truth->bus_page_ns, *serial);
    } else if (!t->inner) {
        /* The copy takes the memory bandwidth that attention would have had. */
        double ns = pages * t->truth->host_page_ns;
        sim_timeline *host = &t->timelines[TD_TIMELINE_HOST];
        host->free_ns = TD_MAX(host->free_ns, t->now_ns) + (uint64_t)ns;
        *serial = add_work(t, TD_TIMELINE_HOST_COPY, "move", ns, 0);
    }
    return TANDEM_OK;
}

static tandem_status end(void *self, const td_plan *step, tandem_error *err)
{
    sim_timed *t = self;
    if (t->trace)
        trace(t, (td_slice){td_schedule_name(step->schedule),
                            STEPS_TRACK,
                            step->result.started_ns,
                            step->result.started_ns + step->result.duration_ns,
                            {{"predicted_us", step->predicted_ns / 1000},
                             {"actual_us", step->result.duration_ns / 1000},
                             {"rows", step->main.rows},
                             {"stride", step->stride}}});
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

const td_machine sim_timed_calls = {begin, whole, dense, attend,   host_attend,
                                    head,  move,  end,   wait_for, now_ns};
