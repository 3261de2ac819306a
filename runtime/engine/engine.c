/* The engine's thread, and the calls that other threads make on it. Only that thread touches the
 * runner and the requests' progress; the monitor guards all else. */
#include "engine/engine.h"
#include "sched/policy/pace.h"

#include "base/sized.h"
#include "disk/prompt_cache.h"
#include "engine/events.h"
#include "engine/meter.h"
#include "engine/request.h"
#include "engine/runner.h"
#include "os/bell.h"
#include "os/thread.h"

/* If no request can advance for this long for lack of host memory, the oldest fails. */
#define MOST_STARVED_NS ((uint64_t)10 * 1000 * 1000 * 1000)

/* While all requests wait for the disk, cancellations are looked for this often. */
#define DISK_WAIT_NS ((uint64_t)20 * 1000 * 1000)

typedef struct request_list {
    td_request *first, *last;
    uint32_t count;
} request_list;

struct tandem_engine {
    td_request_home home;
    td_runner *runner;
    td_prompt_cache *prompt_cache; /* may be NULL */
    uint64_t starved_since_ns;     /* when the requests began to wait for host memory, or 0 */
    td_sampler *sampler;
    td_thread thread;

    td_monitor monitor;
    request_list arrived; /* not yet with the scheduler */
    request_list live;
    request_list ended; /* until no step in flight uses them */
    tandem_request_id last_id;
    bool has_cancels, stopping, lost_events;
    tandem_error failure; /* final, once its status is set */
    td_events events;
    td_bell bell;
    td_meter meter;
    tandem_stats stats; /* the runner's part, as of the latest step */
};

static void list_append(request_list *list, td_request *request)
{
    request->previous = list->last;
    request->next = NULL;
    if (list->last)
        list->last->next = request;
    else
        list->first = request;
    list->last = request;
    list->count++;
}

static void list_remove(request_list *list, td_request *request)
{
    if (request->previous)
        request->previous->next = request->next;
    else
        list->first = request->next;
    if (request->next)
        request->next->previous = request->previous;
    else
        list->last = request->previous;
    list->count--;
}

static void list_destroy(request_list *list)
{
    for (td_request *request = list->first, *next; request; request = next) {
        next = request->next;
        td_request_destroy(request);
    }
}

/* Called locked, as are the next three. */
static void publish(tandem_engine *engine, td_request *request, tandem_event event, uint64_t now_ns)
{
    engine->lost_events = engine->lost_events || !td_events_add(&engine->events, &event);
    td_bell_set(&engine->bell, true);
    if (event.token >= 0) {
        td_meter_token(&engine->meter, now_ns, request->last_ns,
                       request->sequence.drawn.position + 1 == request->params.prompt_len);
        request->last_ns = now_ns;
    }
    if (event.finish == TANDEM_FINISH_NONE)
        return;
    td_meter_completion(&engine->meter, now_ns);
    td_drafting_forget(&engine->runner->drafting, &request->sequence);
    td_sched_apply(&engine->runner->sched,
                   (td_event){TD_EVENT_ENDED, .request = &request->sequence.request});
    td_runner_stats(engine->runner, &engine->stats); /* whoever sees the end sees its figures */
    list_remove(&engine->live, request);
    list_append(&engine->ended, request);
}

static void take_arrivals_and_cancels(tandem_engine *engine)
{
    while (engine->arrived.first) {
        td_request *request = engine->arrived.first;
        list_remove(&engine->arrived, request);
        list_append(&engine->live, request);
        request->sampler = engine->sampler;
        td_sched_apply(&engine->runner->sched,
                       (td_event){TD_EVENT_ARRIVED, .request = &request->sequence.request});
    }
    for (td_request *request = engine->has_cancels ? engine->live.first : NULL, *next; request;
         request = next) {
        next = request->next;
        if (request->cancel_wanted)
            publish(engine, request, td_request_abort(request, TANDEM_FINISH_CANCELLED, NULL),
                    td_now_ns());
    }
    engine->has_cancels = false;
}

static void fail_all(tandem_engine *engine, const tandem_error *why)
{
    engine->failure = *why;
    take_arrivals_and_cancels(engine);
    while (engine->live.first)
        publish(engine, engine->live.first,
                td_request_abort(engine->live.first, TANDEM_FINISH_ERROR, why), td_now_ns());
}

static void tidy_up(tandem_engine *engine)
{
    for (td_request *request = engine->ended.first, *next; request; request = next) {
        next = request->next;
        if (request->sequence.request.state == TD_REQUEST_GONE) {
            list_remove(&engine->ended, request);
            td_request_destroy(request);
        }
    }
    td_runner_stats(engine->runner, &engine->stats);
    td_monitor_wake_all(&engine->monitor);
}

/* Draws the entry's tokens one by one, just as separate steps would, for as long as each is the
 * draft that the next row has taken for it. */
static void deliver_entry(tandem_engine *engine, const td_entry *entry, uint64_t now_ns)
{
    td_sequence *sequence = entry->request->sequence;
    td_request *request = sequence->user;
    for (uint32_t accepted = 0;; accepted++) {
        int32_t draft = sequence->tokens[sequence->drawn.position + 1];
        tandem_error err;
        tandem_event event = td_request_accept(request, &engine->runner->setup.model->spec, &err);
        bool goes_on = accepted < entry->draft_count && event.token == draft &&
                       event.finish == TANDEM_FINISH_NONE;
        if (!goes_on && entry->draft_count > 0)
            td_sched_apply(&engine->runner->sched,
                           (td_event){TD_EVENT_VERIFIED, .entry = entry, .accepted = accepted});
        td_monitor_lock(&engine->monitor);
        publish(engine, request, event, now_ns);
        td_monitor_unlock(&engine->monitor);
        if (!goes_on)
            return;
        sequence->drawn = sequence->after_drafts[accepted];
    }
}

/* Called unlocked: sampling on the host takes time. */
static tandem_status deliver(tandem_engine *engine, const td_plan *step, tandem_error *err)
{
    uint64_t now_ns = td_now_ns();
    for (const td_entry *entry = step->entries; entry < step->entries + step->entry_count;
         entry++) {
        /* A request that has ended may have had one more row in flight. */
        if (entry->new_tokens > 0 && entry->request->state == TD_REQUEST_RUNNING)
            deliver_entry(engine, entry, now_ns);
    }
    uint64_t delivered_ns = td_now_ns();
    TD_TRY(td_drafting_follow(&engine->runner->drafting, step, err));
    td_pace_observe_reading(&engine->runner->sched.pace, step, td_now_ns() - delivered_ns);
    return TANDEM_OK;
}

/* Called locked, when the pages that the oldest request needs are withheld. Other programs may soon
 * free some memory. If not, the requests fail one by one until one fits. */
static void wait_for_memory(tandem_engine *engine)
{
    uint64_t now_ns = td_now_ns();
    if (!engine->starved_since_ns)
        engine->starved_since_ns = now_ns;
    if (now_ns < engine->starved_since_ns + MOST_STARVED_NS) {
        td_monitor_wait(&engine->monitor, now_ns + TD_RAM_PERIOD_NS);
        return;
    }
    tandem_error err;
    td_error_set(&err, TANDEM_E_NO_MEMORY,
                 "the machine has too little free memory for this request's KV cache; try again "
                 "later, or send less");
    td_request *oldest = engine->live.first;
    publish(engine, oldest, td_request_abort(oldest, TANDEM_FINISH_ERROR, &err), now_ns);
}

/* Called locked, when the oldest request waits for the prompt cache. */
static void wait_for_disk(tandem_engine *engine)
{
    if (!engine->arrived.first && !td_prompt_cache_has_work(engine->prompt_cache))
        td_monitor_wait(&engine->monitor, td_deadline_ns(DISK_WAIT_NS));
}

/* Called locked; unlocks while the devices work. */
static void run_step(tandem_engine *engine)
{
    td_monitor_unlock(&engine->monitor);
    const td_plan *step = NULL;
    tandem_error err;
    td_ram_keeper_tend(&engine->runner->ram, td_now_ns());
    tandem_status status = td_prompt_cache_tend(engine->prompt_cache, &err);
    if (!status)
        status = td_runner_advance(engine->runner, &step, &err);
    bool has_no_step = !status && !step && engine->live.first;
    bool awaits_disk = has_no_step && td_prompt_cache_holds_up(engine->prompt_cache);
    bool is_stuck = has_no_step && !awaits_disk;
    if (step)
        status = deliver(engine, step, &err);
    else if (is_stuck && !td_ram_keeper_withholds(&engine->runner->ram))
        status = td_fail(&err, TANDEM_E_INVALID,
                         "the scheduler found nothing to run; please report this as a bug");
    td_monitor_lock(&engine->monitor);

    if (step) {
        engine->stats.preemptions += step->preemptions;
        td_meter_step(&engine->meter, step->predicted_ns, step->result.duration_ns);
    }
    if (engine->lost_events)
        status = td_fail_no_memory(&err);
    if (status)
        fail_all(engine, &err);
    else if (awaits_disk)
        wait_for_disk(engine);
    else if (is_stuck && !engine->stopping)
        wait_for_memory(engine);
    else if (step && step->entry_count)
        engine->starved_since_ns = 0;
}

/* Called locked. Idle prefixes and freed pages may have to go back to the system meanwhile. */
static void wait_for_requests(tandem_engine *engine)
{
    td_ram_keeper *ram = &engine->runner->ram;
    engine->starved_since_ns = 0;
    uint64_t timeout_ns = td_ram_keeper_has_work(ram) ? TD_RAM_PERIOD_NS : TD_FOREVER;
    if (td_monitor_wait(&engine->monitor, td_deadline_ns(timeout_ns)))
        return;
    td_monitor_unlock(&engine->monitor);
    td_ram_keeper_tend(ram, td_now_ns());
    td_monitor_lock(&engine->monitor);
}

static void *run(void *argument)
{
    tandem_engine *engine = argument;
    td_monitor_lock(&engine->monitor);
    while (!engine->stopping && !engine->failure.status) {
        take_arrivals_and_cancels(engine);
        tidy_up(engine);
        if (engine->live.first || engine->ended.first ||
            td_prompt_cache_has_work(engine->prompt_cache))
            run_step(engine);
        else
            wait_for_requests(engine);
    }
    td_monitor_wake_all(&engine->monitor);
    td_monitor_unlock(&engine->monitor);
    return NULL;
}

static tandem_status start_prompt_cache(tandem_engine *engine, tandem_error *err)
{
    td_runner *runner = engine->runner;
    td_prompt_cache_host host = {.placement = &runner->memory->placement,
                                 .quantize = runner->setup.quantize,
                                 .sched = &runner->sched,
                                 .exec = runner->exec,
                                 .monitor = &engine->monitor,
                                 .spare_bytes = &runner->request_bytes};
    return td_prompt_cache_start(engine->prompt_cache, &host, err);
}

static tandem_status start(tandem_engine *engine, const tandem_engine_params *given,
                           const td_override *override, tandem_error *err)
{
    const td_model *network = engine->home.model->network;
    if (!network)
        return td_fail(
            err, TANDEM_E_INVALID,
            "the model was opened with tandem_model_open_text(); use tandem_model_open()");
    tandem_engine_params params;
    TD_TRY(td_copy_sized(&params, sizeof(params), given, "tandem_engine_params", err));
    TD_TRY(td_check_draft_vocabulary(engine->home.model, &params, err));
    TD_TRY(td_prompt_cache_open(network, &params, &engine->prompt_cache, err));
    TD_TRY(td_runner_create(network, &params, override, &engine->runner, err));
    TD_TRY(start_prompt_cache(engine, err));
    const td_exec_shape *shape = &engine->runner->memory->placement.shape;
    uint64_t guide_bytes = engine->runner->request_bytes / shape->max_running;
    engine->home.drafting = &engine->runner->drafting;
    engine->home.context = shape->context;
    engine->home.wanted_context = params.context ? params.context : network->spec.context;
    engine->home.guide_bytes =
        TD_MIN(TD_MAX(guide_bytes, TD_GUIDE_LEAST_BYTES), TD_GUIDE_MOST_BYTES);
    engine->sampler = td_sampler_create(network->spec.vocab);
    if (!engine->sampler)
        return td_fail_no_memory(err);
    td_runner_stats(engine->runner, &engine->stats);
    return td_thread_start(&engine->thread, run, engine, err);
}

tandem_status td_engine_create_with(const tandem_model *model, const tandem_engine_params *params,
                                    const td_override *override, tandem_engine **out,
                                    tandem_error *err)
{
    *out = NULL;
    tandem_engine *engine = td_zalloc(sizeof(*engine));
    if (!engine)
        return td_fail_no_memory(err);
    td_monitor_init(&engine->monitor);
    td_grammars_init(&engine->home.grammars);
    engine->home.model = model;
    tandem_status status = start(engine, params, override, err);
    if (status) {
        tandem_engine_destroy(engine);
        return status;
    }
    *out = engine;
    return TANDEM_OK;
}

tandem_status td_engine_create(const tandem_model *model, const tandem_engine_params *params,
                               const td_device_info *device, tandem_engine **out, tandem_error *err)
{
    td_override override = {.devices = td_device_list_of(device)};
    return td_engine_create_with(model, params, &override, out, err);
}

tandem_status tandem_engine_create(const tandem_model *model, const tandem_engine_params *params,
                                   tandem_engine **out, tandem_error *err)
{
    return td_engine_create_with(model, params, NULL, out, err);
}

void tandem_engine_destroy(tandem_engine *engine)
{
    if (!engine)
        return;
    td_monitor_lock(&engine->monitor);
    engine->stopping = true;
    td_monitor_wake_all(&engine->monitor);
    td_monitor_unlock(&engine->monitor);
    td_thread_join(&engine->thread);

    td_prompt_cache_close(engine->prompt_cache, engine->failure.status != TANDEM_OK);
    td_runner_destroy(engine->runner);
    list_destroy(&engine->arrived);
    list_destroy(&engine->live);
    list_destroy(&engine->ended);
    td_grammars_destroy(&engine->home.grammars);
    td_sampler_destroy(engine->sampler);
    td_events_destroy(&engine->events);
    td_bell_close(&engine->bell);
    td_monitor_destroy(&engine->monitor);
    td_free(engine);
}

tandem_status tandem_engine_submit(tandem_engine *engine, const tandem_request_params *given,
                                   tandem_request_id *out_id, tandem_error *err)
{
    *out_id = 0;
    tandem_request_params params;
    td_request *request;
    TD_TRY(td_copy_sized(&params, sizeof(params), given, "tandem_request_params", err));
    TD_TRY(td_request_create(&engine->home, &params, &request, err));
    td_prompt_cache_look_up(engine->prompt_cache, &request->sequence.request);

    td_monitor_lock(&engine->monitor);
    tandem_status status = engine->failure.status;
    if (status) {
        td_error_set(err, status, "%s", engine->failure.message);
        td_request_destroy(request);
    } else {
        *out_id = request->id = ++engine->last_id;
        request->last_ns = td_now_ns();
        td_meter_request(&engine->meter, request->last_ns, params.prompt_len);
        list_append(&engine->arrived, request);
        td_monitor_wake_all(&engine->monitor);
    }
    td_monitor_unlock(&engine->monitor);
    return status;
}

static bool mark_cancelled(request_list *list, tandem_request_id id)
{
    td_request *request = list->first;
    while (request && request->id != id)
        request = request->next;
    if (request)
        request->cancel_wanted = true;
    return request != NULL;
}

void tandem_engine_cancel(tandem_engine *engine, tandem_request_id id)
{
    td_monitor_lock(&engine->monitor);
    engine->has_cancels |=
        mark_cancelled(&engine->live, id) || mark_cancelled(&engine->arrived, id);
    td_monitor_unlock(&engine->monitor);
}

tandem_status tandem_engine_poll(tandem_engine *engine, int timeout_ms, const tandem_event **out,
                                 tandem_error *err)
{
    uint64_t deadline =
        timeout_ms < 0 ? TD_FOREVER : td_deadline_ns((uint64_t)timeout_ms * 1000000);
    td_monitor_lock(&engine->monitor);
    *out = td_events_take(&engine->events);
    for (bool in_time = true; in_time && !*out && !engine->lost_events;
         *out = td_events_take(&engine->events))
        in_time = td_monitor_wait(&engine->monitor, deadline);
    bool lost_events = engine->lost_events;
    td_bell_set(&engine->bell, *out || lost_events);
    td_monitor_unlock(&engine->monitor);

    if (*out)
        return TANDEM_OK;
    return lost_events ? td_fail_no_memory(err) : td_fail(err, TANDEM_E_TIMEOUT, "no event yet");
}

tandem_status tandem_engine_descriptor(tandem_engine *engine, int *out, tandem_error *err)
{
    td_monitor_lock(&engine->monitor);
    tandem_status status = td_bell_open(&engine->bell, err);
    *out = engine->bell.descriptor;
    td_monitor_unlock(&engine->monitor);
    return status;
}

uint64_t tandem_host_memory_free(void)
{
    return td_host_memory_free("").free_bytes;
}

void tandem_engine_stats(tandem_engine *engine, tandem_stats *stats)
{
    td_monitor_lock(&engine->monitor);
    tandem_stats all = engine->stats;
    td_meter_read(&engine->meter, &all);
    all.running_requests = engine->live.count - TD_MIN(all.waiting_requests, engine->live.count);
    all.waiting_requests = engine->arrived.count + engine->live.count - all.running_requests;
    all.failure = engine->failure.status;
    all.prediction_error = td_meter_prediction_error(&engine->meter);
    td_monitor_unlock(&engine->monitor);
    all.grammar_bytes = td_grammars_bytes(&engine->home.grammars);
    td_prompt_cache_stats(engine->prompt_cache, &all);
    all.size = stats->size;
    memcpy(stats, &all, TD_MIN(stats->size, sizeof(all)));
}
