#include <math.h>

#include "base/half.h"
#include "reference/judge.h"
#include "reference/pool.h"
#include "reference/scenes.h"

/* Pages that no list names. */
#define SPARE_PAGES 2U

static size_t request_count(const td_attention_scene *scene)
{
    size_t count = 0;
    while (count < TD_SCENE_REQUESTS && scene->requests[count].rows)
        count++;
    return count;
}

td_kv_plan td_kv_plan_make(td_fixture *fixture, const td_attention_scene *scene,
                           uint32_t rotated_dim)
{
    td_kv_plan plan = {scene, rotated_dim, .page_count = SPARE_PAGES,
                       .max_tokens = TD_MAX(scene->max_tokens, 1)};
    for (size_t i = 0; i < request_count(scene) * TD_MAX(scene->copies, 1); i++) {
        const td_request_rows *request = &scene->requests[i % request_count(scene)];
        plan.count += request->rows;
        plan.page_count += TD_DIV_UP(request->end, TD_PAGE_TOKENS);
        plan.max_tokens = TD_MAX(plan.max_tokens, request->end);
    }
    plan.page_count = scene->pool_pages ? scene->pool_pages : plan.page_count;
    plan.pages = td_fixture_pages(fixture, scene->heads, plan.page_count, TD_MAX(scene->banks, 1));
    return plan;
}

uint32_t td_kv_plan_decodes(const td_kv_plan *plan)
{
    size_t leading = 0, kinds = request_count(plan->scene);
    while (leading < kinds && plan->scene->requests[leading].rows == 1)
        leading++;
    if (leading == kinds)
        return plan->scene->max_rows;
    return leading ? TD_MIN(1U << td_row_class((uint32_t)leading), plan->scene->max_rows) : 0;
}

/* They are followed by a factor for the queries. */
static uint32_t add_angles(td_fixture *fixture, uint32_t rotated_dim)
{
    float angles[TD_MAX_HEAD_DIM + 1];
    for (size_t i = 0; i < rotated_dim; i += 2) {
        float angle = td_fixture_uniform(fixture, (float)M_PI);
        angles[i] = cosf(angle);
        angles[i + 1] = sinf(angle);
    }
    angles[rotated_dim] = 1 + td_fixture_uniform(fixture, 0.5F);
    return td_fixture_words(fixture, angles, rotated_dim + 1);
}

static uint32_t place_of(const uint32_t *list, uint32_t token)
{
    return list[token / TD_PAGE_TOKENS] * TD_PAGE_TOKENS + token % TD_PAGE_TOKENS;
}

static void fill_token(td_fixture *fixture, const td_kv_plan *plan, uint32_t place, uint32_t token,
                       uint32_t end)
{
    const td_attention_scene *scene = plan->scene;
    td_fixture_fill_place(fixture, &plan->pages, scene->heads, place, scene->is_positive);
    bool is_large = scene->key_doublings || scene->value_doublings;
    if (scene->spoilt && token == scene->spoilt)
        td_fixture_spoil_place(fixture, &plan->pages, scene->heads, place);
    if (scene->heads.kv_type == TD_KV_Q8_0 && is_large && token % 7 == 3)
        td_fixture_enlarge_place(fixture, &plan->pages, scene->heads, place,
                                 scene->key_doublings * token / end,
                                 scene->value_doublings * token / end);
}

/* Only the tokens that some row sees are filled. */
static void deal_request(td_fixture *fixture, const td_kv_plan *plan,
                         const td_request_rows *request, const uint32_t *list, uint32_t *record)
{
    uint32_t first = TD_SUB_OR_ZERO(request->begin, request->slides ? request->rows - 1 : 0);
    uint32_t last = request->end - (plan->rotated_dim ? request->rows : 0);
    for (uint32_t t = first; t < TD_MIN(last, first + plan->page_count * TD_PAGE_TOKENS); t++)
        fill_token(fixture, plan, place_of(list, t), t, last);

    uint32_t pages_at = td_fixture_words(fixture, list, TD_DIV_UP(request->end, TD_PAGE_TOKENS));
    for (uint32_t back = request->rows; back-- > 0; record += TD_KV_WORDS) {
        uint32_t end = request->end - back;
        record[TD_KV_ANGLES_AT] =
            plan->rotated_dim ? add_angles(fixture, plan->rotated_dim) : TD_POISON;
        record[TD_KV_APPEND] = plan->rotated_dim ? place_of(list, end - 1) : TD_NONE;
        record[TD_KV_PAGES_AT] = pages_at;
        record[TD_KV_BEGIN] = TD_SUB_OR_ZERO(request->begin, request->slides ? back : 0);
        record[TD_KV_END] = end;
    }
}

void td_kv_plan_deal(td_fixture *fixture, const td_kv_plan *plan, const uint32_t *rows,
                     bool is_reversed)
{
    for (size_t bank = 0; bank < TD_MAX_BANKS && plan->pages.banks[bank].buffer; bank++) {
        uint32_t *words = td_fixture_image(fixture, plan->pages.banks[bank]);
        for (size_t i = 0; i < plan->pages.banks[bank].size / 4; i++)
            words[i] = TD_POISON;
    }
    const td_attention_scene *scene = plan->scene;
    const uint32_t *order = td_fixture_shuffle(fixture, plan->page_count);
    uint32_t *records = td_fixture_alloc(fixture, plan->count, sizeof(uint32_t[TD_KV_WORDS]));
    size_t kinds = request_count(scene), taken = 0;
    for (size_t i = 0, done = 0; done < plan->count; i++) {
        const td_request_rows *request =
            &scene->requests[is_reversed ? kinds - 1 - i % kinds : i % kinds];
        uint32_t pages = TD_DIV_UP(request->end, TD_PAGE_TOKENS);
        uint32_t *list = td_fixture_alloc(fixture, pages, sizeof(*list));
        for (size_t page = 0; page < pages; page++)
            list[page] = order[taken++ % plan->page_count];
        deal_request(fixture, plan, request, list, records + done * TD_KV_WORDS);
        done += request->rows;
    }
    for (uint32_t i = 0; i < plan->count; i++)
        records[i * TD_KV_WORDS + TD_KV_ROW] = rows ? rows[i] : i;
    td_fixture_list(fixture, 1, records, plan->count, TD_KV_WORDS);
}

void td_play_attention(td_fixture *fixture, const void *argument)
{
    const td_attention_scene *scene = argument;
    td_heads heads = scene->heads;
    td_kv_plan plan = td_kv_plan_make(fixture, scene, 0);
    uint32_t rows = plan.count + 2, width = heads.count * heads.dim;
    td_op op = {TD_OP_ATTENTION, .max_rows = scene->max_rows,
                .attention = {heads, plan.pages, 1 / sqrtf((float)heads.dim), plan.max_tokens,
                              td_kv_plan_decodes(&plan)}};
    op.in = td_fixture_rows(fixture, "in", scene->is_mapped ? TD_MEMORY_UPLOAD : TD_MEMORY_DEVICE,
                            rows, width);
    op.out =
        td_fixture_rows(fixture, "out", scene->is_mapped ? TD_MEMORY_READBACK : TD_MEMORY_DEVICE,
                        rows, width + heads.count);
    op.scratch = td_fixture_scratch(fixture, td_attention_scratch_bytes(op.max_rows, heads));

    td_program *program = NULL;
    for (size_t step = 0; step < (scene->replays ? 2 : 1); step++) {
        const uint32_t *order = scene->is_in_order ? NULL : td_fixture_shuffle(fixture, rows);
        td_kv_plan_deal(fixture, &plan, order, step > 0);
        for (size_t i = 0; i < plan.count; i++) {
            td_rows query = op.in;
            query.span.offset += sizeof(float) * (order ? order[i] : i) * query.stride;
            td_fixture_fill(fixture, query, 1, width,
                            scene->query_size > 0 ? scene->query_size : 3);
        }
        if (program)
            td_judge_step(fixture, program, &op, 1);
        else
            program = td_judge_ops(fixture, &op, 1);
    }
}
