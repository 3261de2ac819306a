/* `tandem plan`: the engine's own setup and fit, without the allocation. */
#include <stdlib.h>

#include "common/cli.h"
#include "common/engine_flags.h"
#include "common/model.h"
#include "common/result.h"
#include "common/wording.h"
#include "diagnostics/simulate/longest.h"
#include "engine/model.h"
#include "engine/report.h"
#include "layout/seats.h"

typedef struct plan {
    td_setup setup;
    td_fit fit;
    td_exec_memory *memory;
    td_exec_memory *drafter; /* may be NULL */
    td_drafter_total drafter_bytes;
    bool is_predicted;
    td_speed speed;
    sim_scenario scenario; /* these two only for an imagined card */
    sim_longest longest;
    uint64_t device_bytes, staging_bytes, host_kv_bytes;
    td_loan loan;            /* to an expert cache, from empty pools */
    uint32_t cached_experts; /* with that loan */
} plan;

static tandem_status count_cached_experts(plan *p, tandem_error *err)
{
    if (!td_cached_layers(&p->fit.placement))
        return TANDEM_OK;
    td_weights *seats;
    TD_TRY(td_seats_create(&p->fit.placement, &seats, err));
    p->loan = td_largest_loan(&p->fit.placement, NULL);
    p->cached_experts = td_seats_lay_out(seats, p->memory, &p->loan);
    td_weights_destroy(seats);
    return TANDEM_OK;
}

static bool names_a_card(const tandem_engine_params *params)
{
    return params->profile_path && sim_is_card(params->profile_path);
}

static tandem_status imagine_card(plan *p, tandem_error *err)
{
    const sim_device_options as_it_is = {.hand_off_s = -1, .hit_power = TD_HIT_POWER};
    return sim_scenario_create(&p->setup, p->setup.params.profile_path, &as_it_is, 0, &p->scenario,
                               err);
}

static tandem_status make(plan *p, const tandem_model *model, const tandem_engine_params *params,
                          tandem_error *err)
{
    TD_TRY(td_check_draft_vocabulary(model, params, err));
    TD_TRY(td_setup_init(&p->setup, model->network, params, TD_PROFILING_STORED, err));
    TD_TRY(names_a_card(params) ? imagine_card(p, err) : td_setup_choose(&p->setup, err));
    TD_TRY(td_setup_choose_drafter(&p->setup, err));
    TD_TRY(td_setup_fit(&p->setup, &p->fit, err));
    TD_TRY(td_exec_memory_plan(&p->fit.placement, &p->memory, err));
    TD_TRY(count_cached_experts(p, err));
    p->is_predicted = td_setup_predict(&p->setup, &p->fit.placement, &p->speed);
    if (names_a_card(params))
        TD_TRY(sim_longest_request(&p->setup, &p->scenario, &p->fit.placement, &p->longest, err));
    for (uint32_t site = 0; site < p->fit.placement.site_count; site++) {
        td_site_bytes bytes = td_site_bytes_of(&p->memory->sites[site]);
        p->device_bytes += site == TD_CPU_SITE ? 0 : td_own_bytes(bytes);
        p->staging_bytes += bytes.staging;
        p->host_kv_bytes += bytes.host_kv;
    }
    if (p->setup.drafter.model) {
        TD_TRY(td_drafter_memory_plan(&p->setup.drafter, &p->fit.placement, &p->drafter, err));
        p->drafter_bytes = td_drafter_total_of(p->drafter, &p->fit.placement);
        p->device_bytes += p->drafter_bytes.on_gpus;
    }
    td_report_warnings(&p->setup, &p->fit);
    return TANDEM_OK;
}

/* Why the CPU has weights beside a GPU, or NULL. */
static const char *why_shared(const plan *p)
{
    if (p->fit.placement.site_count == 1 ||
        !td_share_computes(&p->fit.placement.shares[TD_CPU_SITE]))
        return NULL;
    if (!p->fit.is_short)
        return "--device lists it";
    if (p->fit.favours_kv)
        return "a token reads few of those weights but all of its KV, which needs the room";
    return td_spec_experts(p->memory->spec).count
               ? "the weights do not fit; experts go first, since a token reads few of them"
               : "the weights do not fit";
}

/* What the drafter adds to a site's total. */
static uint64_t drafter_bytes_on(const plan *p, uint32_t site)
{
    if (!p->drafter || site == TD_CPU_SITE)
        return p->drafter_bytes.on_host;
    return td_own_bytes(td_drafter_bytes(p->drafter, &p->fit.placement, site));
}

static void print_site(const plan *p, uint32_t index)
{
    const td_site *site = &p->memory->sites[index];
    const td_room *room = &p->fit.rooms[index];
    td_site_bytes bytes = td_site_bytes_of(site);
    printf("\n%s (%s)\n", td_device_id_of(site->info).text, site->info->name);
    if (td_share_runs(site->share))
        printf("  runs       %s\n", td_share_describe(p->memory->spec, site->share).text);
    if (index == TD_CPU_SITE && why_shared(p))
        printf("  because    %s\n", why_shared(p));
    const struct {
        const char *name;
        uint64_t bytes;
    } lines[] = {
        {"weights", bytes.weights},
        {"KV pool", bytes.kv},
        {"states", bytes.states},
        {"host pool", bytes.host_kv},
        {"scratch", bytes.scratch + bytes.backend},
        {"staging", index == TD_CPU_SITE ? p->staging_bytes : 0},
        {"drafter", drafter_bytes_on(p, index)},
    };
    for (size_t i = 0; i < TD_COUNT(lines); i++) {
        if (lines[i].bytes)
            printf("  %-10s %s\n", lines[i].name, td_size(lines[i].bytes).text);
    }
    printf("  in all     %s of the %s that %s allows%s\n", td_size(room->used).text,
           td_size(room->bytes).text, cli_with_flags(room->limited_by).text,
           index != TD_CPU_SITE && site->info->kind != TD_DEVICE_DISCRETE
               ? "; it is host RAM, and in the CPU's total too"
               : "");
}

static void print_speed(const plan *p)
{
    if (!p->is_predicted) {
        puts("Speed        not known until `tandem profile` has measured it");
        return;
    }
    printf("Speed        predicted for one short request: prefill %.1f tokens/s, decode %.1f "
           "tokens/s\n",
           p->speed.prefill_tokens_per_s, p->speed.decode_tokens_per_s);
    if (p->longest.prompt)
        printf("Longest      simulated for a prompt of %u tokens: the first token after %.1f s, "
               "then %.1f tokens/s\n",
               p->longest.prompt, p->longest.first_token_s, p->longest.decode_tokens_per_s);
    if (td_has_host_pool(&p->fit.placement.shape))
        printf(
            "Hybrid       at most %.2f times device-only, when requests fill the device's pool\n",
            p->speed.hybrid_bound);
}

static void print_drafter(const plan *p)
{
    const td_placement *own = &p->drafter->placement;
    td_site_bytes bytes = p->drafter_bytes.parts;
    printf("Drafter      %s, for %u requests: weights %s, scratch %s, and %s for %u tokens\n",
           td_drafter_describe(own).text, own->shape.max_running, td_size(bytes.weights).text,
           td_size(bytes.scratch + bytes.staging).text, td_size(bytes.kv + bytes.states).text,
           td_pool_tokens(own, TD_TIER_DEVICE));
}

static void print_expert_cache(const plan *p)
{
    const td_placement *placement = &p->fit.placement;
    if (!td_cached_layers(placement))
        return;
    double share = td_cached_share(placement, &p->loan);
    printf("Expert cache the latest %u of the CPU's experts (%.0f%%), in %s that shrinks to %s as "
           "the KV cache fills; at most about %.0f%% of picks should hit\n",
           p->cached_experts, 100 * share, td_size(td_cache_bytes(placement, &p->loan)).text,
           td_size(placement->shape.cache_bytes).text, 100 * td_expected_hits(share));
}

static void print_text(const plan *p)
{
    const td_placement *placement = &p->fit.placement;
    const td_spec *spec = p->memory->spec;
    const td_exec_shape *shape = &placement->shape;
    printf("Device       %s: %s\n", td_placement_ids(placement).text,
           cli_with_flags(p->setup.why).text);
    for (uint32_t group = 0; group < spec->group_count; group++) {
        printf("KV cache     %s; %u tokens on the device and %u on the host",
               td_spec_kv_type_name(p->memory->spec),
               shape->pages[group][TD_TIER_DEVICE] * TD_PAGE_TOKENS,
               shape->pages[group][TD_TIER_HOST] * TD_PAGE_TOKENS);
        if (spec->groups[group].window)
            printf(", for the %u layers with a window of %u", spec->groups[group].layer_count,
                   spec->groups[group].window);
        putchar('\n');
    }
    const uint32_t *states = shape->pages[TD_STATE_GROUP];
    if (states[TD_TIER_DEVICE])
        printf("States       %s each; %u on the device, for requests and snapshots, and %u "
               "snapshots on the host\n",
               td_size(td_layers_state_bytes(spec, 0, spec->layer_count)).text,
               states[TD_TIER_DEVICE], states[TD_TIER_HOST]);
    print_expert_cache(p);
    printf("Host pool    %s: %s\n", td_has_host_pool(shape) ? "yes" : "none", p->fit.host_pool_why);
    printf("Requests     up to %u at once, of %u tokens each, in steps of %u rows\n",
           shape->max_running, shape->context, shape->max_rows);
    if (shape->stream_rows)
        printf("Streaming    %s of the CPU's weights go to the GPU for a step of %u rows or more\n",
               td_size(td_streamed_bytes(placement)).text, shape->stream_rows);
    if (p->drafter)
        print_drafter(p);
    print_speed(p);
    for (uint32_t i = 1; i <= placement->site_count; i++)
        print_site(p, i % placement->site_count);
}

static json_t *describe_site(const plan *p, uint32_t index)
{
    const td_site *site = &p->memory->sites[index];
    const td_share *share = site->share;
    const td_room *room = &p->fit.rooms[index];
    td_site_bytes bytes = td_site_bytes_of(site);
    uint32_t expert_layers = td_spec_experts(p->memory->spec).count
                                 ? share->end_expert_layer - share->first_expert_layer
                                 : 0;
    return json_pack("{sssoss sisisisbsb sIsIsIsIsIss}", "id", td_device_id_of(site->info).text,
                     "name", cli_json_text(site->info->name), "runs",
                     td_share_describe(p->memory->spec, share).text, "first_layer",
                     share->first_layer, "layers", td_share_layers(share), "expert_layers",
                     expert_layers, "embedding", share->embedding, "output", share->head,
                     "weight_bytes", (json_int_t)bytes.weights, "kv_bytes", (json_int_t)bytes.kv,
                     "state_bytes", (json_int_t)bytes.states, "scratch_bytes",
                     (json_int_t)bytes.scratch + (json_int_t)bytes.backend, "limit_bytes",
                     (json_int_t)room->bytes, "limited_by", cli_with_flags(room->limited_by).text);
}

static json_t *describe_group(const plan *p, uint32_t group)
{
    const uint32_t *pages = p->fit.placement.shape.pages[group];
    return json_pack("{sisisisi}", "layers", p->memory->spec->groups[group].layer_count, "window",
                     p->memory->spec->groups[group].window, "device_kv_tokens",
                     pages[TD_TIER_DEVICE] * TD_PAGE_TOKENS, "host_kv_tokens",
                     pages[TD_TIER_HOST] * TD_PAGE_TOKENS);
}

static json_t *describe_states(const plan *p)
{
    const td_spec *spec = p->memory->spec;
    const uint32_t *states = p->fit.placement.shape.pages[TD_STATE_GROUP];
    if (states[TD_TIER_DEVICE] == 0)
        return json_null();
    return json_pack("{sisIsisi}", "layers", spec->layer_count - td_attention_count(spec),
                     "bytes_each", (json_int_t)td_layers_state_bytes(spec, 0, spec->layer_count),
                     "on_device", states[TD_TIER_DEVICE], "on_host", states[TD_TIER_HOST]);
}

static json_t *describe_drafter(const plan *p)
{
    if (!p->drafter)
        return json_null();
    const td_placement *own = &p->drafter->placement;
    td_site_bytes bytes = p->drafter_bytes.parts;
    return json_pack("{ssss sIsIsIsIsI sisisi}", "kind",
                     td_is_mtp_head(p->drafter->spec) ? "mtp" : "model", "device",
                     td_placement_ids(own).text, "weight_bytes", (json_int_t)bytes.weights,
                     "kv_bytes", (json_int_t)bytes.kv, "state_bytes", (json_int_t)bytes.states,
                     "scratch_bytes", (json_int_t)bytes.scratch, "staging_bytes",
                     (json_int_t)bytes.staging, "kv_tokens", td_pool_tokens(own, TD_TIER_DEVICE),
                     "context", own->shape.context, "max_running", own->shape.max_running);
}

static json_t *describe_expert_cache(const plan *p)
{
    const td_placement *placement = &p->fit.placement;
    if (!td_cached_layers(placement))
        return json_null();
    double share = td_cached_share(placement, &p->loan);
    return json_pack("{sisisIsIsfsf}", "layers", td_cached_layers(placement), "experts",
                     p->cached_experts, "bytes", (json_int_t)td_cache_bytes(placement, &p->loan),
                     "least_bytes", (json_int_t)placement->shape.cache_bytes, "cached_share", share,
                     "expert_hit_share", td_expected_hits(share));
}

static json_t *describe_longest(const sim_longest *longest)
{
    if (!longest->prompt)
        return json_null();
    return json_pack("{sisfsf}", "prompt_tokens", longest->prompt, "first_token_s",
                     longest->first_token_s, "decode_tokens_per_s", longest->decode_tokens_per_s);
}

static void print_json(const plan *p)
{
    const td_placement *placement = &p->fit.placement;
    json_t *sites = json_array(), *groups = json_array();
    for (uint32_t i = 1; i <= placement->site_count; i++)
        json_array_append_new(sites, describe_site(p, i % placement->site_count));
    for (uint32_t group = 0; group < p->memory->spec->group_count; group++)
        json_array_append_new(groups, describe_group(p, group));
    json_t *why = json_pack("{ssssss?}", "device", cli_with_flags(p->setup.why).text, "host_pool",
                            p->fit.host_pool_why, "cpu_weights", why_shared(p));
    json_t *predicted =
        !p->is_predicted
            ? json_null()
            : json_pack("{sfsfsf}", "prefill_tokens_per_s", p->speed.prefill_tokens_per_s,
                        "decode_tokens_per_s", p->speed.decode_tokens_per_s, "hybrid_bound",
                        p->speed.hybrid_bound);
    uint64_t host = td_own_bytes(td_site_bytes_of(&p->memory->sites[TD_CPU_SITE])) +
                    p->staging_bytes + p->host_kv_bytes + p->drafter_bytes.on_host;
    cli_print_json(
        json_pack("{sssoso sIsIsIsI sssisisososo sisisisi sososo}", "device",
                  td_placement_ids(placement).text, "why", why, "devices", sites, "device_bytes",
                  (json_int_t)(placement->site_count > 1 ? p->device_bytes : host), "host_bytes",
                  (json_int_t)host, "host_kv_bytes", (json_int_t)p->host_kv_bytes, "staging_bytes",
                  (json_int_t)p->staging_bytes, "kv_type", td_spec_kv_type_name(p->memory->spec),
                  "device_kv_tokens", td_pool_tokens(placement, TD_TIER_DEVICE), "host_kv_tokens",
                  td_pool_tokens(placement, TD_TIER_HOST), "layer_groups", groups, "states",
                  describe_states(p), "expert_cache", describe_expert_cache(p), "context",
                  placement->shape.context, "max_running", placement->shape.max_running, "max_rows",
                  placement->shape.max_rows, "stream_rows", placement->shape.stream_rows,
                  "predicted", predicted, "longest", describe_longest(&p->longest), "drafter",
                  describe_drafter(p)),
        stdout);
}

static int plan_main(int argc, char **argv)
{
    static const cli_flag flags[] = {{"--json", NULL, cli_store_switch, 0, 0, 0, "print JSON"},
                                     {0}};
    bool json = false;
    const char *name;
    cli_engine_options engine;
    cli_flag_group groups[] = {{flags, &json}, cli_engine_flags(&engine), {0}};
    int status;
    if (!cli_parse(&cli_plan_command, groups, argc, argv, &name, &status))
        return status;
    if (!cli_engine_settle(&engine))
        return CLI_USAGE;
    if (names_a_card(&engine.params) && engine.params.device)
        return cli_fail(CLI_USAGE, "--profile %s names the device; leave out --device",
                        engine.params.profile_path);
    tandem_model *model = cli_model_open_headers(name);
    if (!model)
        return CLI_FAILED;

    plan *p = cli_calloc(1, sizeof(*p));
    tandem_error err;
    status = make(p, model, &engine.params, &err) ? cli_fail_engine(&err) : CLI_DONE;
    if (status == CLI_DONE)
        (json ? print_json : print_text)(p);
    td_exec_memory_destroy(p->drafter);
    td_exec_memory_destroy(p->memory);
    td_setup_destroy(&p->setup);
    free(p);
    tandem_model_close(model);
    return status;
}

const cli_command cli_plan_command = {
    .name = "plan",
    .operands = "MODEL",
    .summary = "Show where a model would go and why, without loading it",
    .details = "Of an hf: name, only the settings, the tokenizer and the headers are fetched.\n"
               "--profile " SIM_CARD_NAMES " plans for such a card, which need not be here.\n\n"
               "Examples:\n"
               "  tandem plan model.gguf\n"
               "  tandem plan model.gguf --profile 12g\n"
               "  tandem plan model.gguf --device-memory 6G --kv-type q8_0 --json\n",
    .main = plan_main,
};
