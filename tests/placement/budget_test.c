/* Fitting large models, which are only described, to cards that this machine need not have. */
#include "engine/backends.h"
#include "layout/experts.h"
#include "placement/budget.h"
#include "support/test.h"

static td_spec dense_spec(void)
{
    td_spec spec = {.layer_count = 32,
                    .width = 4096,
                    .vocab = 128256,
                    .context = 131072,
                    .rope_count = 1,
                    .ropes = {{.rotated_dim = 128}}};
    for (uint32_t layer = 0; layer < spec.layer_count; layer++)
        spec.layers[layer] =
            (td_layer_spec){.attention.heads = {32, 8, 128, TD_KV_F16}, .ffn.width = 14336};
    return spec;
}

/* Its matrices take 4.5 bits a weight: 4.2 GiB for dense_spec(), whose pages take 2 MiB. */
static const td_model *describe(td_spec spec)
{
    static td_tensor tensor;
    static const td_strip strip = {.tensor = &tensor};
    tensor.format = td_format_by_name("Q4_0");
    size_t count = td_role_index(0, spec.layer_count);
    td_model *model = test_alloc(1, sizeof(*model) + count * sizeof(td_source));
    model->spec = spec;
    model->source_count = count;
    td_model_derive(model);
    for (uint32_t layer = 0; layer < spec.layer_count; layer++) {
        for (td_role role = 0; role < TD_ROLES; role++) {
            td_role_shape shape = td_shape_of(&spec, role, layer);
            if (td_role_exists(&spec, role, layer) && shape.rows.size > 1)
                model->sources[td_role_index(role, layer)] = (td_source){role,
                                                                         layer,
                                                                         shape.rows.size,
                                                                         shape.cols.size,
                                                                         shape.experts.size,
                                                                         .matrices = &strip};
        }
    }
    return model;
}

/* Shaped like Mixtral: 24.5 GiB, of which all but 0.9 are experts. */
static const td_model *mixture(void)
{
    td_spec spec = dense_spec();
    spec.vocab = 32000;
    for (uint32_t layer = 0; layer < spec.layer_count; layer++)
        spec.layers[layer].ffn.experts = (td_experts){8, 2, 14336, .renormalise = true};
    return describe(spec);
}

/* Shaped like Qwen3.5-9B: a state takes 50.25 MiB, as much as 1,608 tokens of KV. */
static const td_model *recurrent(void)
{
    td_spec spec = dense_spec();
    for (uint32_t layer = 0; layer < spec.layer_count; layer++) {
        spec.layers[layer].attention.heads = (td_heads){16, 4, 256, TD_KV_F16};
        if (layer % 4 < 3) {
            spec.layers[layer].mixer = TD_MIXER_DELTA_NET;
            spec.layers[layer].recurrent = (td_recurrent_spec){4, {16, 32, 128, 128, false}};
        }
    }
    return describe(spec);
}

typedef struct machine {
    td_device_kind kind;
    uint64_t host_mib, gpu_mib[3];
} machine;

static td_device_list devices_of(machine m)
{
    td_device_list list = {.count = 1, .of = {td_cpu_info()}};
    for (size_t i = 0; m.kind != TD_DEVICE_CPU && i < TD_COUNT(m.gpu_mib) && m.gpu_mib[i]; i++) {
        td_device_info *card = &list.of[list.count++];
        *card = list.of[TD_CPU_SITE];
        card->kind = m.kind;
        card->free_bytes = m.gpu_mib[i] * TD_MIB;
        card->max_binding_bytes = 128 * TD_MIB;
    }
    return list;
}

static void check_limits(const td_placement *placement, machine m, const tandem_engine_params *p)
{
    td_exec_memory *memory;
    CHECK_OK(td_exec_memory_plan(placement, &memory, &err));
    uint64_t host = 0;
    uint32_t layers = 0, expert_layers = 0, ends = 0;
    for (uint32_t i = 0; i < placement->site_count; i++) {
        const td_site *site = &memory->sites[i];
        td_site_bytes bytes = td_site_bytes_of(site);
        uint64_t own = td_own_bytes(bytes);
        host += bytes.staging + bytes.host_kv + (site->info->kind == TD_DEVICE_DISCRETE ? 0 : own);
        assert_true(site->fits_bindings);
        assert_true(i == TD_CPU_SITE || (own <= site->info->free_bytes && own > 0));
        if (p->device_memory_bytes && (i > 0 || placement->site_count == 1))
            assert_true(own <= p->device_memory_bytes);
        assert_int_equal(site->share->first_layer, layers);
        layers = site->share->end_layer;
        expert_layers += site->share->end_expert_layer - site->share->first_expert_layer;
        ends += (uint32_t)site->share->embedding + site->share->head;
    }
    assert_true(layers == 32 && expert_layers == 32 && ends == 2);
    assert_true(host <= m.host_mib * TD_MIB &&
                (!p->host_memory_bytes || host <= p->host_memory_bytes));
    td_exec_memory_destroy(memory);
}

/* Checks that a fit stays within every limit, and returns it; all zero if there is none. */
static td_fit fit_with(const td_model *model, machine m, tandem_engine_params params,
                       td_host_pool host_pool, tandem_error *err)
{
    td_device_list devices = devices_of(m);
    td_budget_input in = {.model = model,
                          .devices = &devices,
                          .host = {m.host_mib * TD_MIB, "free RAM"},
                          .params = &params,
                          .host_pool = devices.count == 1 ? TD_HOST_POOL_NEVER : host_pool};
    td_fit out;
    if (td_budget_fit(&in, &out, err))
        return (td_fit){0};
    check_limits(&out.placement, m, &params);
    return out;
}

static td_placement fit(const td_model *model, machine m, tandem_engine_params params)
{
    tandem_error err;
    td_fit out = fit_with(model, m, params, TD_HOST_POOL_IF_USEFUL, &err);
    CHECK(out.placement.model, "%s", err.message);
    return out.placement;
}

static void test_budgets_are_never_exceeded(void **state)
{
    (void)state;
    const td_model *models[] = {describe(dense_spec()), mixture(), recurrent()};
    int fits = 0;
    for (int i = 0; i < 150; i++) {
        tandem_engine_params params = {
            .device_memory_bytes = test_below(2) ? 0 : test_below(12000) * TD_MIB,
            .host_memory_bytes = test_below(2) ? 0 : test_below(40000) * TD_MIB,
            .device_kv_tokens = test_below(3) ? 0 : test_below(30000),
            .host_kv_tokens = test_below(3) ? 0 : test_below(30000),
            .max_running = test_below(3) ? 0 : test_below(1025),
        };
        machine m = {(td_device_kind)test_below(4), test_below(64000), {0}};
        for (uint32_t gpu = test_below(3) + 1; gpu-- > 0;)
            m.gpu_mib[gpu] = 1 + test_below(16000);
        td_fit out = fit_with(models[i % 3], m, params, (td_host_pool)test_below(3), NULL);
        fits += out.placement.model != NULL;
    }
    assert_in_range(fits, 50, 145);
}

static void test_a_card_is_filled_and_the_host_takes_the_rest(void **state)
{
    (void)state;
    td_placement p = fit(describe(dense_spec()), (machine){TD_DEVICE_DISCRETE, 65536, {10240}},
                         (tandem_engine_params){0});

    /* 9 GiB may be used; the weights take 4.2, and scratch under 0.5. */
    assert_in_range(p.shape.pages[0][TD_TIER_DEVICE], 2200, 2458);
    assert_true(p.shape.context == 131072 && !td_is_multi_device(&p));
    assert_true(p.shape.pages[0][TD_TIER_HOST] > 20000);

    /* A token's 4 KiB cross the bus in 228 ns. At 30 TFLOP/s, 417 rows attend to it in that time,
     * and on a large card four times as many. A chunk must have more, to hide the bus. */
    assert_int_equal(p.shape.max_rows, 512);
    p = fit(describe(dense_spec()), (machine){TD_DEVICE_DISCRETE, 65536, {20480}},
            (tandem_engine_params){.context = 131072, .device_kv_tokens = 16384});
    assert_int_equal(p.shape.max_rows, 2048);

    p = fit(describe(dense_spec()), (machine){TD_DEVICE_DISCRETE, 65536, {10240}},
            (tandem_engine_params){.context = 8192, .max_running = 2});
    assert_true(!td_has_host_pool(&p.shape) && p.shape.pages[0][TD_TIER_DEVICE] == 2 * 513);
    assert_int_equal(p.shape.max_rows, 512); /* since nothing streams */
}

static void test_states_share_the_card_with_pages(void **state)
{
    (void)state;
    const td_model *model = recurrent();
    const machine m = {TD_DEVICE_DISCRETE, 65536, {10240}};
    assert_int_equal(td_layers_state_bytes(&model->spec, 0, 32),
                     24 * (32 * 128 * 128 + 3 * 8192) * 4);
    td_exec_shape shape = fit(model, m, (tandem_engine_params){0}).shape;
    const uint32_t *states = shape.pages[TD_STATE_GROUP];
    assert_in_range(states[TD_TIER_DEVICE], 18, 26); /* a quarter of about 4.3 GiB */
    assert_true(shape.max_running == states[TD_TIER_DEVICE] && states[TD_TIER_HOST] > 100);
    assert_true(shape.pages[0][TD_TIER_DEVICE] * TD_PAGE_TOKENS > 100000);

    shape = fit(model, m, (tandem_engine_params){.max_running = 32}).shape;
    assert_true(shape.max_running == 32 && states[TD_TIER_DEVICE] >= 34);
    shape = fit(model, m, (tandem_engine_params){.max_running = 1}).shape;
    assert_true(shape.max_running == 1 && states[TD_TIER_DEVICE] == 8);
}

/* A row of logits takes about 1 MiB. Only the few requests that have a state need one. */
static void test_requests_without_a_state_take_no_room(void **state)
{
    (void)state;
    const machine m = {TD_DEVICE_DISCRETE, 65536, {6144}};
    tandem_engine_params params = {.context = 2048, .device_kv_tokens = 16384};
    td_exec_shape shape = fit(recurrent(), m, params).shape;
    assert_in_range(shape.max_running, 3, 7);
    assert_false(td_has_host_pool(&shape)); /* so few cannot fill the device's */

    params.max_running = shape.max_running + 1;
    td_exec_shape told = fit(recurrent(), m, params).shape;
    assert_int_equal(shape.max_rows, told.max_rows);
    assert_int_equal(shape.max_running, told.max_running);
}

/* Of 10 GiB, the weights leave 5.5, and a quarter of that stays free. */
static void test_unified_memory_counts_once(void **state)
{
    (void)state;
    td_placement p = fit(describe(dense_spec()), (machine){TD_DEVICE_INTEGRATED, 10240, {10240}},
                         (tandem_engine_params){0});
    assert_false(td_has_host_pool(&p.shape));
    assert_in_range(p.shape.pages[0][TD_TIER_DEVICE], 1950, 2200);
}

/* A layer takes 117 MiB, and the output 282. Where there is room, two slots take as much as two
 * layers, and larger steps up to two more. */
static void test_layers_that_do_not_fit_stay_on_the_cpu(void **state)
{
    (void)state;
    static const struct {
        uint64_t mib;
        uint32_t fewest, most; /* layers on the card */
        bool has_embedding, has_head;
    } cases[] = {
        {4800, 32, 32, true, true}, {4450, 32, 32, false, true}, {2048, 9, 11, false, true},
        {500, 1, 1, false, true},   {300, 2, 2, false, false},
    };
    for (size_t c = 0; c < TD_COUNT(cases); c++) {
        td_placement p = fit(describe(dense_spec()), (machine){TD_DEVICE_DISCRETE, 16384, {8192}},
                             (tandem_engine_params){.device_memory_bytes = cases[c].mib * TD_MIB});
        assert_in_range(td_share_layers(&p.shares[1]), cases[c].fewest, cases[c].most);
        CHECK(p.shares[1].embedding == cases[c].has_embedding &&
                  p.shares[1].head == cases[c].has_head,
              "with %" PRIu64 " MiB", cases[c].mib);
    }
}

/* A layer's experts take 756 MiB, and 7.2 GiB may be used. */
static void test_experts_go_to_the_cpu_first(void **state)
{
    (void)state;
    td_placement p = fit(mixture(), (machine){TD_DEVICE_DISCRETE, 65536, {8192}},
                         (tandem_engine_params){.context = 16});
    assert_true(td_share_layers(&p.shares[1]) == 32 && p.shares[1].embedding && p.shares[1].head);
    assert_true(p.shares[TD_CPU_SITE].end_expert_layer >= 24);

    p = fit(mixture(), (machine){TD_DEVICE_DISCRETE, 65536, {700}}, (tandem_engine_params){0});
    assert_int_equal(p.shares[TD_CPU_SITE].end_expert_layer, 32);
    assert_in_range(td_share_layers(&p.shares[1]), 12, 24);
}

/* The weights alone fit in the 27 GiB that may be used, beside about 18,000 tokens. */
static void test_experts_leave_for_the_kv_of_long_texts(void **state)
{
    (void)state;
    const machine m = {TD_DEVICE_DISCRETE, 65536, {30720}};
    td_spec spec = dense_spec();
    spec.vocab = 32000;
    for (uint32_t layer = 0; layer < spec.layer_count; layer++)
        spec.layers[layer].ffn.experts = (td_experts){128, 8, 896, .renormalise = true};
    const td_model *model = describe(spec);
    td_placement p = fit(model, m, (tandem_engine_params){.context = 8192});
    assert_false(td_is_multi_device(&p));

    p = fit(model, m, (tandem_engine_params){.context = 30000});
    assert_true(p.shape.pages[0][TD_TIER_DEVICE] * TD_PAGE_TOKENS >= 25000);
    assert_true(p.shape.stream_rows > 0 && td_share_layers(&p.shares[1]) == 32);

    /* Unless a context is named, an agent's is expected. */
    p = fit(model, m, (tandem_engine_params){0});
    assert_true(p.shape.pages[0][TD_TIER_DEVICE] * TD_PAGE_TOKENS >= 30000);

    /* States take a quarter of what the experts leave. */
    spec = recurrent()->spec;
    for (uint32_t layer = 0; layer < spec.layer_count; layer++)
        spec.layers[layer].ffn.experts = (td_experts){128, 8, 896, .renormalise = true};
    p = fit(describe(spec), m, (tandem_engine_params){.context = 120000});
    assert_true(p.shape.pages[0][TD_TIER_DEVICE] * TD_PAGE_TOKENS >= 115000);
}

/* A reply that has decoded beside a long prompt leaves its few pages far apart. */
static void test_scattered_pages_cost_the_expert_cache_only_their_sixteenths(void **state)
{
    (void)state;
    td_placement p = fit(mixture(), (machine){TD_DEVICE_DISCRETE, 65536, {8192}},
                         (tandem_engine_params){.device_kv_tokens = 160 * TD_PAGE_TOKENS});
    td_kv kv = {0};
    td_pool *pool = &kv.pools[0][TD_TIER_DEVICE];
    assert_true(td_pool_init(pool, 160));
    for (uint32_t page = 0; page < 160; page++)
        td_pool_take(pool);
    for (uint32_t page = 0; page < 160; page++) {
        if (page % 50 != 5)
            td_pool_release(pool, page);
    }
    td_loan loan = td_largest_loan(&p, &kv);
    assert_int_equal(td_cache_bytes(&p, &loan) - p.shape.cache_bytes, 120 * (2 * TD_MIB));
    td_pool_destroy(pool);
}

/* Dense layers of 4.5 bits a weight cross the bus in the time that the CPU takes for 32 rows. Two
 * experts in eight need four times as many. */
static void test_weights_stream_from_a_number_of_rows_on(void **state)
{
    (void)state;
    machine m = {TD_DEVICE_DISCRETE, 65536, {4096}};
    td_placement p = fit(describe(dense_spec()), m, (tandem_engine_params){0});
    assert_true(p.shape.stream_rows == 32 && p.shape.max_rows >= 512);
    assert_true(td_streams_weights(&p, 32, true) && !td_streams_weights(&p, 31, true));
    assert_false(td_streams_weights(&p, 512, false));

    p = fit(mixture(), (machine){TD_DEVICE_DISCRETE, 65536, {8192}}, (tandem_engine_params){0});
    assert_in_range(p.shape.stream_rows, 125, 126);
    assert_true(p.shape.max_rows >= 1024 && td_streams_weights(&p, 512, false));

    m.kind = TD_DEVICE_INTEGRATED;
    assert_int_equal(fit(describe(dense_spec()), m, (tandem_engine_params){0}).shape.stream_rows,
                     0);
}

static void test_layers_spread_by_room(void **state)
{
    (void)state;
    td_placement p = fit(describe(dense_spec()), (machine){TD_DEVICE_DISCRETE, 65536, {2048, 6144}},
                         (tandem_engine_params){0});
    assert_false(td_share_runs(&p.shares[TD_CPU_SITE]));
    assert_in_range(td_share_layers(&p.shares[1]), 7, 8);
    assert_true(p.shares[1].embedding && p.shares[2].head);
}

/* Five layers in six slide, as in Gemma 3. */
static void test_window_layers_get_smaller_pools(void **state)
{
    (void)state;
    const machine m = {TD_DEVICE_DISCRETE, 65536, {8192}};
    td_spec spec = dense_spec();
    for (uint32_t layer = 0; layer < spec.layer_count; layer++)
        spec.layers[layer].attention.window = layer % 6 != 5 ? 1024 : 0;
    td_exec_shape even = fit(describe(dense_spec()), m, (tandem_engine_params){0}).shape;
    td_exec_shape mixed = fit(describe(spec), m, (tandem_engine_params){0}).shape;
    assert_true(mixed.pages[1][TD_TIER_DEVICE] > 5 * even.pages[0][TD_TIER_DEVICE] / 2);
    assert_int_equal(mixed.pages[0][TD_TIER_DEVICE], mixed.pages[1][TD_TIER_DEVICE] / 4);
}

static uint64_t scratch_for(uint32_t context)
{
    td_placement p = fit(describe(dense_spec()), (machine){TD_DEVICE_DISCRETE, 262144, {8192}},
                         (tandem_engine_params){.context = context, .device_kv_tokens = 4096});
    td_exec_memory *memory;
    CHECK_OK(td_exec_memory_plan(&p, &memory, &err));
    uint64_t bytes = td_site_bytes_of(&memory->sites[1]).scratch;
    td_exec_memory_destroy(memory);
    assert_int_equal(p.shape.context, context);
    return bytes;
}

static void test_device_scratch_does_not_grow_with_context(void **state)
{
    (void)state;
    assert_int_equal(scratch_for(1000000), scratch_for(100000));
}

static void test_a_refusal_names_the_limit(void **state)
{
    (void)state;
    static const struct {
        machine m;
        const char *said[2];
    } cases[] = {
        {{TD_DEVICE_DISCRETE, 65536, {100}}, {"the device's free memory allows 90", "one layer"}},
        {{TD_DEVICE_DISCRETE, 1024, {2048}}, {"free RAM allows", "weights 2."}},
        {{TD_DEVICE_INTEGRATED, 3072, {16384}}, {"free RAM allows", "weights 4.2 GiB"}},
    };
    for (size_t c = 0; c < TD_COUNT(cases); c++) {
        tandem_error err;
        td_fit out = fit_with(describe(dense_spec()), cases[c].m, (tandem_engine_params){0},
                              TD_HOST_POOL_IF_USEFUL, &err);
        assert_null(out.placement.model);
        CHECK(strstr(err.message, cases[c].said[0]) && strstr(err.message, cases[c].said[1]), "%s",
              err.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_budgets_are_never_exceeded),
        cmocka_unit_test(test_a_card_is_filled_and_the_host_takes_the_rest),
        cmocka_unit_test(test_states_share_the_card_with_pages),
        cmocka_unit_test(test_requests_without_a_state_take_no_room),
        cmocka_unit_test(test_unified_memory_counts_once),
        cmocka_unit_test(test_layers_that_do_not_fit_stay_on_the_cpu),
        cmocka_unit_test(test_experts_go_to_the_cpu_first),
        cmocka_unit_test(test_experts_leave_for_the_kv_of_long_texts),
        cmocka_unit_test(test_scattered_pages_cost_the_expert_cache_only_their_sixteenths),
        cmocka_unit_test(test_weights_stream_from_a_number_of_rows_on),
        cmocka_unit_test(test_layers_spread_by_room),
        cmocka_unit_test(test_window_layers_get_smaller_pools),
        cmocka_unit_test(test_device_scratch_does_not_grow_with_context),
        cmocka_unit_test(test_a_refusal_names_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
