#include "support/labels.h"

#include "support/test.h"

static uint32_t layers_of(const label_machine *m)
{
    return m->sched->limits.layer_count;
}

static uint32_t *page_of(label_machine *m, uint32_t layer, td_page page)
{
    return m->pages[layer][page.tier][page.number];
}

static bool needs_host(const label_machine *m, const td_entry *e)
{
    return !e->streams && td_kv_uses_host(&m->sched->kv, &e->request->kv);
}

static uint32_t label_at(const label_request *r, uint32_t position)
{
    return r->sched.is_long ? ~r->labels[position] : r->labels[position];
}

static void recur(label_machine *m, const td_entry *e, uint32_t stage)
{
    const label_request *r = (const label_request *)e->request;
    uint32_t *states = m->states[stage][TD_TIER_DEVICE];
    if (!td_kv_has_states(&m->sched->kv))
        return;
    CHECK(e->origin.tokens == e->position && e->origin.page.tier == TD_TIER_DEVICE,
          "position %u starts from another's state, or from one on the host", e->position);
    CHECK(e->position == 0 || states[e->origin.page.number] == label_at(r, e->position - 1),
          "the state before position %u has been overwritten", e->position);
    states[e->state_number] = label_at(r, e->position + e->count - 1);
}

static void copy_state(label_machine *m, const td_page_move *move, td_tier side)
{
    for (uint32_t stage = 0; stage <= layers_of(m); stage++) {
        uint32_t *staged = &m->staged_states[stage][move->to.tier];
        if (side == move->to.tier)
            m->states[stage][side][move->to.number] = *staged;
        else
            *staged = m->states[stage][side][move->from.number];
    }
}

/* Appends to, and reads, the pages that this tier's processor is responsible for. */
static void attend_to(label_machine *m, const td_entry *e, uint32_t layer, td_tier tier)
{
    const label_request *r = (const label_request *)e->request;
    uint32_t group = layer % m->sched->kv.group_count;
    const td_page_table *table = &r->sched.kv.tables[group];
    for (uint32_t at = td_kv_window_start(&m->sched->kv, group, e->position);
         at < e->position + e->count; at++) {
        CHECK(at / TD_PAGE_TOKENS >= table->first && at / TD_PAGE_TOKENS < table->end,
              "position %u has no page", at);
        td_page page = table->pages[at / TD_PAGE_TOKENS];
        CHECK(!e->is_visitor || page.tier == TD_TIER_HOST, "a visitor has a device page");
        CHECK(!e->streams || at < e->position || page.tier == TD_TIER_DEVICE,
              "a streaming row appends on the host");
        if ((e->streams ? TD_TIER_DEVICE : page.tier) != tier)
            continue;
        uint32_t *place = &page_of(m, layer, page)[at % TD_PAGE_TOKENS];
        uint32_t label = label_at(r, at);
        *place = at >= e->position ? label : *place;
        CHECK(*place == label, "position %u holds another token, or the other kind of key", at);
    }
}

static void copy_pages(label_machine *m, const label_work *w, td_timeline_id timeline)
{
    const td_plan *step = w->step;
    size_t bytes = sizeof(m->staging[0][0]);
    td_tier side = timeline == TD_TIMELINE_BUS ? TD_TIER_DEVICE : TD_TIER_HOST;
    for (uint32_t i = 0; i < step->migration_count; i++) {
        const td_page_move *c = &step->migrations[i].move;
        if (c->group == TD_STATE_GROUP && c->to.tier == w->to)
            copy_state(m, c, side);
    }
    for (uint32_t layer = 0; layer < layers_of(m); layer++) {
        uint32_t group = layer % m->sched->kv.group_count;
        for (uint32_t i = 0; i < step->migration_count; i++) {
            const td_page_move *c = &step->migrations[i].move;
            if (c->group == group && c->to.tier == w->to && side == w->to)
                memcpy(page_of(m, layer, c->to), m->staging[layer][i], bytes);
            else if (c->group == group && c->to.tier == w->to)
                memcpy(m->staging[layer][i], page_of(m, layer, c->from), bytes);
        }
    }
}

static void run_stages(label_machine *m, const td_entry *e, td_stages stages)
{
    for (uint32_t stage = stages.first; stage < stages.end; stage++) {
        recur(m, e, stage);
        if (stage < layers_of(m))
            attend_to(m, e, stage, TD_TIER_DEVICE);
    }
}

static void do_next(label_machine *m, td_timeline_id timeline)
{
    const label_work *w = &m->queues[timeline][m->done[timeline]++ % LABEL_QUEUE];
    m->now_ns += test_below(200000);
    if (w->kind == LABEL_MOVE)
        copy_pages(m, w, timeline);
    for (const td_entry *e = w->rows; e < w->rows + w->count; e++) {
        label_request *r = (label_request *)e->request;
        if (w->kind == LABEL_WHOLE)
            run_stages(m, e, td_stages_of(w->step, layers_of(m)));
        if (w->kind == LABEL_DENSE) {
            recur(m, e, w->stage);
            r->dense_done = w->stage + 1;
        }
        if (w->kind == LABEL_ATTEND)
            attend_to(m, e, w->stage, timeline == TD_TIMELINE_HOST ? TD_TIER_HOST : TD_TIER_DEVICE);
        if (timeline == TD_TIMELINE_HOST)
            r->host_done = w->stage + 1;
    }
}

static label_work *queue(label_machine *m, td_timeline_id timeline, label_work work,
                         uint64_t *serial)
{
    if (m->queued[timeline] - m->done[timeline] == LABEL_QUEUE)
        do_next(m, timeline);
    label_work *w = &m->queues[timeline][m->queued[timeline]++ % LABEL_QUEUE];
    *w = work;
    if (serial)
        *serial = m->queued[timeline];
    return w;
}

static void add_rows(label_work *w, const td_stage_batch *batch)
{
    const td_plan *step = batch->step;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        bool is_in = !e->is_visitor && batch->has_main;
        for (uint32_t i = 0; i < batch->visitor_count; i++)
            is_in |= batch->visitors[i] == e->request;
        if (is_in)
            w->rows[w->count++] = *e;
    }
}

/* The machine has the rows of one paused chunk, and room for a few others beside them. */
static void check_pause(label_machine *m, const td_plan *step)
{
    const td_entry *leg = td_leg_of(step);
    const td_sched_request *paused = m->sched->pause.entry.request;
    for (uint32_t i = 0; paused && i < step->migration_count; i++)
        CHECK(step->migrations[i].request != paused, "a paused request's page moves");
    if (!leg) {
        CHECK(!paused || step->main.rows <= m->sched->limits.pause_rows, "a pause has no room");
        return;
    }
    CHECK(step->is_whole && step->entry_count == 1 && !leg->output_count, "a leg is not alone");
    CHECK(leg->resume_layer == TD_NO_LAYER ||
              (leg->request == m->leg.request && leg->position == m->leg.position &&
               leg->count == m->leg.count && leg->resume_layer == m->leg.park_layer),
          "a leg does not go on from the one before");
    m->leg = *leg;
}

static tandem_status begin(void *self, const td_plan *step, tandem_error *err)
{
    (void)err;
    label_machine *m = self;
    CHECK(!m->cut_step, "a step begins behind one that is cut");
    m->cut_step = step->is_whole ? NULL : step;
    check_pause(m, step);
    m->on_begin(step);
    return TANDEM_OK;
}

static tandem_status whole(void *self, const td_plan *step, uint64_t *serial, tandem_error *err)
{
    (void)err;
    label_work *w =
        queue(self, TD_TIMELINE_DEVICE, (label_work){LABEL_WHOLE, .step = step}, serial);
    add_rows(w, &(td_stage_batch){step, .has_main = true});
    CHECK(w->count == step->entry_count, "a whole step has visitors");
    for (const td_entry *e = w->rows; e < w->rows + w->count; e++)
        CHECK(!needs_host(self, e), "a whole step has host rows");
    return TANDEM_OK;
}

static tandem_status dense(void *self, const td_stage_batch *batch, uint64_t *serial,
                           tandem_error *err)
{
    (void)err;
    label_machine *m = self;
    label_work *w =
        queue(m, TD_TIMELINE_DEVICE, (label_work){LABEL_DENSE, .stage = batch->stage}, serial);
    add_rows(w, batch);
    uint32_t rows = 0;
    for (const td_entry *e = w->rows; e < w->rows + w->count; e++) {
        label_request *r = (label_request *)e->request;
        if (batch->stage == 0 && e->resume_layer == TD_NO_LAYER)
            r->next_stage = r->dense_done = r->host_done = 0;
        CHECK(r->next_stage++ == batch->stage, "a row enters stage %u out of turn", batch->stage);
        CHECK(!needs_host(m, e) || r->host_done == batch->stage, "a row does not wait for the CPU");
        rows += e->count;
    }
    CHECK(rows > 0 && rows <= m->sched->limits.max_rows, "a stage has %u rows", rows);
    return TANDEM_OK;
}

static tandem_status attend(void *self, const td_plan *step, uint32_t layer, tandem_error *err)
{
    (void)err;
    add_rows(queue(self, TD_TIMELINE_DEVICE, (label_work){LABEL_ATTEND, .stage = layer}, NULL),
             &(td_stage_batch){step, .has_main = true});
    return TANDEM_OK;
}

static tandem_status host_attend(void *self, const td_stage_batch *batch, uint64_t *serial,
                                 tandem_error *err)
{
    (void)err;
    label_work all = {0};
    label_work *w =
        queue(self, TD_TIMELINE_HOST, (label_work){LABEL_ATTEND, .stage = batch->stage}, serial);
    add_rows(&all, batch);
    for (const td_entry *e = all.rows; e < all.rows + all.count; e++) {
        if (!needs_host(self, e))
            continue;
        CHECK(((label_request *)e->request)->dense_done == batch->stage + 1,
              "the CPU does not wait for Q, K and V");
        w->rows[w->count++] = *e;
    }
    return TANDEM_OK;
}

static tandem_status head(void *self, const td_plan *step, uint64_t *serial, tandem_error *err)
{
    (void)err;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        uint32_t last = TD_MIN(e->park_layer, layers_of(self));
        CHECK(((label_request *)e->request)->next_stage == last + 1, "a row is not where it says");
    }
    queue(self, TD_TIMELINE_DEVICE, (label_work){.kind = LABEL_HEAD}, serial);
    return TANDEM_OK;
}

static tandem_status move(void *self, const td_plan *step, td_tier side, td_tier to,
                          uint64_t *serial, tandem_error *err)
{
    (void)err;
    queue(self, side == TD_TIER_DEVICE ? TD_TIMELINE_BUS : TD_TIMELINE_HOST_COPY,
          (label_work){LABEL_MOVE, step, .to = to}, serial);
    return TANDEM_OK;
}

static tandem_status end(void *self, const td_plan *step, tandem_error *err)
{
    (void)step, (void)err;
    label_machine *m = self;
    m->cut_step = NULL;
    CHECK(m->done[TD_TIMELINE_BUS] == m->queued[TD_TIMELINE_BUS] &&
              m->done[TD_TIMELINE_HOST_COPY] == m->queued[TD_TIMELINE_HOST_COPY],
          "a step ends before its moves");
    return TANDEM_OK;
}

static tandem_status wait_for(void *self, td_mark mark, bool blocks, uint64_t *busy_ns,
                              tandem_error *err)
{
    (void)err;
    label_machine *m = self;
    for (td_timeline_id timeline = 0; timeline < TD_TIMELINES; timeline++) {
        while (m->done[timeline] < m->queued[timeline] && test_below(16) < m->haste)
            do_next(m, timeline);
    }
    const td_plan *step = m->cut_step;
    if (m->done[mark.timeline] < mark.serial && blocks && mark.timeline == TD_TIMELINE_HOST &&
        step && step->schedule == TD_SCHEDULE_OVERLAP) {
        const td_load *load = &step->main.attention[TD_TIER_HOST];
        CHECK(step->main.rows == 0 || load->tokens + load->pairs > 0, "a late CPU stalls overlap");
    }
    while (blocks && m->done[mark.timeline] < mark.serial)
        do_next(m, mark.timeline);
    if (busy_ns)
        *busy_ns = test_below(100000);
    return m->done[mark.timeline] < mark.serial ? TANDEM_E_TIMEOUT : TANDEM_OK;
}

static uint64_t now_ns(void *self)
{
    return ((label_machine *)self)->now_ns;
}

const td_machine label_machine_calls = {begin, whole, dense,    attend, host_attend, head,
                                        move,  end,   wait_for, now_ns, .draw = NULL};
