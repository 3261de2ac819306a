/* The two kinds of drafter differ in how their shadows keep up with the text. A draft model needs
 * only tokens, so it can catch up whenever it is asked for drafts. A head needs the model's hidden
 * rows, which are gone after each step; it keeps a few on the host, and must compute the rest at
 * once. */
#include "draft/drafter.h"

#include <string.h>

#include "draft/shadows.h"
#include "exec/hidden.h"
#include "placement/drafter.h"

/* While steps have no more requests than this, drafts are likely to be wanted. A draft model then
 * reads each prompt along with the model, so that it need not hold up the reply later. */
#define FEW_REQUESTS 4U

/* A first guess at how much faster a GPU is than the CPU. */
#define GPU_SPEEDUP 4

typedef struct drafter {
    td_shadows shadows;
    td_exec *model_exec;
    uint32_t model_vocab;
    bool has_failed;
} drafter;

static bool is_head(const drafter *d)
{
    return td_is_mtp_head(d->shadows.memory->spec);
}

static td_shadow *shadow_of(drafter *d, const td_entry *entry)
{
    if (entry->request->state != TD_REQUEST_RUNNING || entry->park_layer != TD_NO_LAYER)
        return NULL;
    return td_shadow_of(&d->shadows, td_draftee_of(entry->request->sequence, TD_SOURCE_MODEL));
}

/* The position after the entry's last row that was not rejected, and whose next token is known. */
static uint32_t end_of_text(const td_entry *entry)
{
    return TD_MIN(entry->position + entry->count, entry->request->known - 1);
}

/* Gives a draft model's shadow room for all the text, or else for as much of its end as leaves room
 * to grow. False if there is none, or none of the positions before `end` is in that part. */
static bool follow_text(drafter *d, td_shadow *shadow, uint32_t end)
{
    td_shadows *shadows = &d->shadows;
    uint32_t known = shadow->original->request.known;
    if (shadow->is_started && td_shadow_reserve(shadows, shadow, known - shadow->base))
        return end > shadow->base + shadow->sequence.request.computed;
    td_shadow_stop(shadows, shadow);
    uint32_t context = shadows->memory->placement.shape.context;
    for (uint32_t rows = known <= context ? known : context / 2; end > known - rows; rows /= 2) {
        if (td_shadow_start(shadows, shadow, known - rows, end - (known - rows), rows))
            return true;
    }
    return false;
}

static tandem_status read_prompts(drafter *d, const td_plan *step, tandem_error *err)
{
    bool has_work = false;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        td_shadow *shadow = e->is_decode ? NULL : shadow_of(d, e);
        if (shadow && follow_text(d, shadow, end_of_text(e))) {
            td_shadow_aim(&d->shadows, shadow, end_of_text(e) - shadow->base, 0);
            has_work = true;
        }
    }
    return has_work ? td_shadows_run(&d->shadows, err) : TANDEM_OK;
}

static size_t width_of(const drafter *d)
{
    return d->shadows.memory->spec->width;
}

static uint32_t waiting_rows(const td_shadow *shadow)
{
    return shadow->hidden_end - shadow->sequence.request.computed;
}

/* `given` has the hidden rows from the first that the shadow has not computed. */
static void aim_head(drafter *d, td_shadow *shadow, const float *given, uint32_t rows,
                     uint32_t drafts)
{
    shadow->sequence.given = given;
    shadow->sequence.given_from = shadow->sequence.request.computed;
    shadow->hidden_end = rows;
    td_shadow_aim(&d->shadows, shadow, rows, drafts);
}

static tandem_status compute_rows(drafter *d, td_shadow *shadow, const float *given, uint32_t rows,
                                  tandem_error *err)
{
    if (!shadow->is_started || rows == shadow->sequence.request.computed)
        return TANDEM_OK;
    aim_head(d, shadow, given, rows, 0);
    return td_shadows_run(&d->shadows, err);
}

/* For a request whose hidden rows come from position `first` on. Those before are gone, so the head
 * needs a prefix of its own for them. Zeros stand in for a few that the prefix lacks; if it lacks
 * more, the head's text starts at `first`. */
static bool start_head(drafter *d, td_shadow *shadow, uint32_t first, uint32_t end)
{
    td_shadows *shadows = &d->shadows;
    const td_sched_request *own = &shadow->sequence.request;
    bool has_start = td_shadow_start(shadows, shadow, 0, end, end) &&
                     first <= own->computed + TD_WAITING_HIDDEN_ROWS;
    if (!has_start && !td_shadow_start(shadows, shadow, first, end - first, end - first))
        return false;
    shadow->hidden_end = TD_MAX(first - shadow->base, own->computed);
    memset(shadow->hidden, 0, waiting_rows(shadow) * width_of(d) * sizeof(float));
    return true;
}

/* Takes the hidden rows of the positions from `first` up to `end`. Some may have come before: after
 * a preemption, or when a recurrent state was rolled back. */
static tandem_status take_hidden_rows(drafter *d, td_shadow *shadow, const float *rows,
                                      uint32_t first, uint32_t end, tandem_error *err)
{
    uint32_t has = shadow->base + shadow->hidden_end;
    if (shadow->is_started && end <= has)
        return TANDEM_OK;
    bool goes_on = shadow->is_started && first <= has &&
                   td_shadow_reserve(&d->shadows, shadow, end - shadow->base);
    if (!goes_on && !start_head(d, shadow, first, end))
        return TANDEM_OK;
    rows += (shadow->base + shadow->hidden_end - first) * width_of(d);
    uint32_t count = end - shadow->base - shadow->hidden_end;

    /* The last row waits if it can, since drafting starts from its output. A new shadow must
     * compute one, to be admitted. */
    if (!goes_on || waiting_rows(shadow) + count > TD_WAITING_HIDDEN_ROWS) {
        uint32_t now = goes_on ? count - 1 : TD_MAX(count - 1, 1);
        TD_TRY(compute_rows(d, shadow, shadow->hidden, shadow->hidden_end, err));
        TD_TRY(compute_rows(d, shadow, rows, shadow->hidden_end + now, err));
        rows += now * width_of(d);
        count -= now;
    }
    if (shadow->is_started) {
        memcpy(shadow->hidden + waiting_rows(shadow) * width_of(d), rows,
               count * width_of(d) * sizeof(float));
        shadow->hidden_end += count;
    }
    return TANDEM_OK;
}

static tandem_status read_hidden_rows(drafter *d, const td_plan *step, tandem_error *err)
{
    td_hidden_reader reader = {
        .exec = d->model_exec, .step = step, .staging = td_shadows_staging(&d->shadows)};
    uint32_t most = d->shadows.memory->placement.shape.max_rows;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        td_shadow *shadow = shadow_of(d, e);
        for (uint32_t first = e->position; shadow && first < end_of_text(e); first += most) {
            uint32_t end = TD_MIN(first + most, end_of_text(e));
            const float *rows;
            TD_TRY(td_read_hidden_rows(&reader, e, first, end - first, &rows, err));
            TD_TRY(take_hidden_rows(d, shadow, rows, first, end, err));
        }
    }
    return TANDEM_OK;
}

static tandem_status observe(void *self, const td_plan *step, tandem_error *err)
{
    (void)err;
    drafter *d = self;
    if (d->has_failed)
        return TANDEM_OK;
    if (is_head(d))
        d->has_failed = read_hidden_rows(d, step, NULL) != TANDEM_OK;
    else if (step->entry_count <= FEW_REQUESTS)
        d->has_failed = read_prompts(d, step, NULL) != TANDEM_OK;
    return TANDEM_OK;
}

static bool head_is_ready(const td_shadow *shadow)
{
    return shadow->is_started && waiting_rows(shadow) > 0 &&
           shadow->base + shadow->hidden_end + 1 == shadow->original->request.known;
}

static uint32_t offer(void *self, td_draftee *draftee, uint32_t most, td_guess *guess)
{
    (void)guess;
    drafter *d = self;
    const td_shadow *shadow = d->has_failed ? NULL : td_shadow_of(&d->shadows, draftee);
    return shadow && (!is_head(d) || head_is_ready(shadow)) ? most : 0;
}

static void aim(drafter *d, td_shadow *shadow, uint32_t drafts)
{
    uint32_t known = shadow->original->request.known;
    if (is_head(d) && head_is_ready(shadow))
        aim_head(d, shadow, shadow->hidden, shadow->hidden_end, drafts);
    else if (!is_head(d) && follow_text(d, shadow, known))
        td_shadow_aim(&d->shadows, shadow, known - shadow->base, drafts);
}

/* Token 0 stands in for a draft that is missing, or that only the drafter's vocabulary has. */
static void deliver(drafter *d, const td_draft_job *job)
{
    td_sequence *sequence = job->draftee->sequence;
    int32_t *drafts = sequence->tokens + sequence->request.known;
    uint32_t drawn =
        d->has_failed ? 0 : td_shadow_take_drafts(&d->shadows, job->draftee->state, drafts);
    for (uint32_t i = 0; i < job->count; i++) {
        if (i >= drawn || (uint32_t)drafts[i] >= d->model_vocab)
            drafts[i] = 0;
    }
}

static tandem_status draft(void *self, const td_draft_job *jobs, uint32_t count, tandem_error *err)
{
    (void)err;
    drafter *d = self;
    for (uint32_t i = 0; i < count && !d->has_failed; i++)
        aim(d, jobs[i].draftee->state, jobs[i].count);
    d->has_failed = d->has_failed || td_shadows_run(&d->shadows, NULL) != TANDEM_OK;
    for (uint32_t i = 0; i < count; i++)
        deliver(d, &jobs[i]);
    return TANDEM_OK;
}

static void forget(void *self, td_draftee *draftee)
{
    drafter *d = self;
    td_shadow *shadow = draftee->state;
    if (!d->has_failed)
        td_shadow_stop(&d->shadows, shadow);
    shadow->original = NULL;
}

static void destroy(void *self)
{
    drafter *d = self;
    td_shadows_destroy(&d->shadows);
    td_free(d);
}

/* The multiply-adds of one token, with the CPU's counted as slower. */
static double work_of(const td_placement *placement)
{
    const uint64_t no_reads[TD_MAX_GROUPS] = {0};
    double macs = (double)td_step_macs(&placement->model->spec, 1, 1, no_reads);
    return td_main_site(placement) == TD_CPU_SITE ? macs * GPU_SPEEDUP : macs;
}

tandem_status td_drafter_create(const td_drafter_parts *parts, td_draft_source *out,
                                tandem_error *err)
{
    static const td_source_calls calls = {
        .offer = offer, .draft = draft, .observe = observe, .forget = forget, .destroy = destroy};
    drafter *d = td_zalloc(sizeof(*d));
    if (!d)
        return td_fail_no_memory(err);
    d->model_exec = parts->model_exec;
    d->model_vocab = parts->model->model->spec.vocab;
    tandem_status status = td_shadows_init(&d->shadows, parts->memory, parts->sched, err);
    if (status) {
        destroy(d);
        return status;
    }
    *out =
        (td_draft_source){.calls = &calls,
                          .self = d,
                          .cost_share = work_of(&parts->memory->placement) / work_of(parts->model),
                          .reads_hidden_rows = is_head(d)};
    return TANDEM_OK;
}
