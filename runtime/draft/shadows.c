#include "draft/shadows.h"

#include <string.h>

#include "exec/hidden.h"
#include "placement/drafter.h"
#include "sched/rewind.h"

static uint32_t context_of(const td_shadows *shadows)
{
    return shadows->memory->placement.shape.context;
}

static bool init_shadow(const td_shadows *shadows, td_shadow *shadow)
{
    const td_spec *spec = shadows->memory->spec;
    shadow->text = td_calloc(context_of(shadows) + 2, sizeof(int32_t));
    if (td_is_mtp_head(spec)) {
        shadow->hidden =
            td_calloc(TD_WAITING_HIDDEN_ROWS + TD_MAX_DRAFTS, spec->width * sizeof(float));
        if (!shadow->hidden)
            return false;
    }
    return shadow->text && td_kv_sequence_init(&shadow->sequence.request.kv, spec->group_count,
                                               context_of(shadows));
}

tandem_status td_shadows_init(td_shadows *shadows, const td_exec_memory *memory, td_sched *sched,
                              tandem_error *err)
{
    uint32_t count = memory->placement.shape.max_running;
    *shadows = (td_shadows){.memory = memory, .sched = sched};
    TD_TRY(td_exec_create(memory, NULL, &shadows->exec, err));
    if (td_is_mtp_head(memory->spec)) {
        shadows->shift = 1;
        sched->limits.never_plans_ahead = true; /* each draft takes the hidden row of the last */
        td_keep_hidden_rows(shadows->exec);
    }
    shadows->order = td_order_create(sched, &td_exec_machine, shadows->exec);
    shadows->all = td_calloc(count, sizeof(td_shadow));
    if (!shadows->order || !shadows->all)
        return td_fail_no_memory(err);
    while (shadows->count < count) {
        if (!init_shadow(shadows, &shadows->all[shadows->count++]))
            return td_fail_no_memory(err);
    }
    return TANDEM_OK;
}

void td_shadows_destroy(td_shadows *shadows)
{
    for (uint32_t i = 0; i < shadows->count; i++) {
        td_kv_sequence_destroy(&shadows->all[i].sequence.request.kv);
        td_free(shadows->all[i].text);
        td_free(shadows->all[i].hidden);
    }
    td_free(shadows->all);
    td_order_destroy(shadows->order);
    td_exec_destroy(shadows->exec);
}

td_shadow *td_shadow_of(td_shadows *shadows, td_draftee *draftee)
{
    for (uint32_t i = 0; i < shadows->count && !draftee->state; i++) {
        if (!shadows->all[i].original) {
            shadows->all[i].original = draftee->sequence;
            draftee->state = &shadows->all[i];
        }
    }
    return draftee->state;
}

/* With the page that the scheduler keeps spare for each running request. */
static uint32_t pages_for(const td_shadows *shadows, uint32_t rows)
{
    return td_pages_for(TD_MIN(rows + TD_MAX_DRAFTS, context_of(shadows))) + 1;
}

bool td_shadow_reserve(td_shadows *shadows, td_shadow *shadow, uint32_t rows)
{
    if (rows > context_of(shadows))
        return false;
    for (;;) {
        uint32_t pages = pages_for(shadows, rows);
        td_shadow *longest = NULL;
        for (td_shadow *other = shadows->all; other < shadows->all + shadows->count; other++) {
            if (other == shadow || !other->is_started)
                continue;
            pages += pages_for(shadows, other->rows);
            if (other->rows > (longest ? longest->rows : rows))
                longest = other;
        }
        if (pages <= shadows->sched->kv.pools[0][TD_TIER_DEVICE].capacity)
            break;
        if (!longest)
            return false;
        td_shadow_stop(shadows, longest);
    }
    shadow->rows = rows;
    return true;
}

void td_shadow_aim(const td_shadows *shadows, td_shadow *shadow, uint32_t rows, uint32_t drafts)
{
    for (; shadow->text_length < rows + shadows->shift; shadow->text_length++)
        shadow->text[shadow->text_length] =
            shadow->original->tokens[shadow->base + shadow->text_length];

    /* A text that goes on beyond its limit gives no output. */
    td_sched_request *request = &shadow->sequence.request;
    request->known = drafts ? rows : rows + 1;
    request->limit = drafts ? TD_MIN(rows + drafts - 1, context_of(shadows)) : rows;
    request->rewinds_to = drafts ? rows : 0;
}

/* A head's prefixes are keyed by the text as it is, and not as its rows embed it. It then finds one
 * wherever the model does, though the last row there may have embedded another token. */
bool td_shadow_start(td_shadows *shadows, td_shadow *shadow, uint32_t base, uint32_t rows,
                     uint32_t reserved)
{
    td_shadow_stop(shadows, shadow);
    if (!td_shadow_reserve(shadows, shadow, reserved))
        return false;
    const td_sequence *original = shadow->original;
    td_sequence *own = &shadow->sequence;
    *own = (td_sequence){
        .request = {.sequence = own,
                    .kv = own->request.kv,
                    .tokens = original->request.tokens ? shadow->text : NULL,
                    .salt = original->request.salt},
        .tokens = shadow->text + shadows->shift,
        .sampling = original->sampling,
        .seed = original->seed,
        .noise_offset = base + shadows->shift,
        .user = shadow,
    };
    own->sampling.top_k = TD_MIN(own->sampling.top_k, TD_SAMPLE_MAX_TOP_K);
    shadow->is_started = true;
    shadow->base = base;
    shadow->text_length = 0;
    td_shadow_aim(shadows, shadow, rows, 0);
    td_sched_apply(shadows->sched, (td_event){TD_EVENT_ARRIVED, .request = &own->request});
    return true;
}

void td_shadow_stop(td_shadows *shadows, td_shadow *shadow)
{
    if (shadow->is_started)
        td_sched_apply(shadows->sched,
                       (td_event){TD_EVENT_ENDED, .request = &shadow->sequence.request});
    shadow->is_started = false;
}

static tandem_status store_draws(td_shadows *shadows, const td_plan *step, tandem_error *err)
{
    const td_spec *spec = shadows->memory->spec;
    td_hidden_reader reader = {
        .exec = shadows->exec, .step = step, .staging = td_shadows_staging(shadows)};
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        td_sequence *own = e->request->sequence;
        uint32_t next = e->position + e->count;
        if (e->new_tokens == 0)
            continue;
        own->tokens[next] = (int32_t)own->drawn.token;
        if (!td_is_mtp_head(spec) || next == own->request.limit)
            continue;
        const td_shadow *shadow = own->user;
        const float *row;
        TD_TRY(td_read_hidden_rows(&reader, e, next - 1, 1, &row, err));
        memcpy(shadow->hidden + (size_t)(next - own->given_from) * spec->width, row,
               spec->width * sizeof(float));
    }
    return TANDEM_OK;
}

tandem_status td_shadows_run(td_shadows *shadows, tandem_error *err)
{
    for (;;) {
        const td_plan *step;
        TD_TRY(td_order_advance(shadows->order, &step, err));
        if (!step)
            break;
        TD_TRY(store_draws(shadows, step, err));
    }

    /* One may have waited for a state, or for a snapshot that another was not aimed past. */
    for (td_shadow *shadow = shadows->all; shadow < shadows->all + shadows->count; shadow++) {
        if (td_request_ready(&shadow->sequence.request) > 0)
            td_shadow_stop(shadows, shadow);
    }
    return TANDEM_OK;
}

uint32_t td_shadow_take_drafts(td_shadows *shadows, td_shadow *shadow, int32_t *out)
{
    td_sched_request *request = &shadow->sequence.request;
    if (!shadow->is_started || !request->rewinds_to)
        return 0;
    uint32_t count = request->known - request->rewinds_to;
    memcpy(out, shadow->sequence.tokens + request->rewinds_to, count * sizeof(int32_t));
    if (!td_sched_rewind(shadows->sched, request))
        td_shadow_stop(shadows, shadow);
    return count;
}
