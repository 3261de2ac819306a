/* `tandem plan`: the library's plan as text or JSON, for this machine or an imagined one. */
#include "engine/plan.h"

#include <stdlib.h>

#include "common/cli.h"
#include "common/engine_flags.h"
#include "common/model.h"
#include "common/result.h"
#include "common/wording.h"
#include "diagnostics/simulate/longest.h"
#include "layout/experts.h"

static bool names_a_card(const tandem_engine_params *params)
{
    return params->profile_path && sim_is_card(params->profile_path);
}

typedef struct imagined {
    td_setup setup;
    td_fit fit;
    sim_scenario scenario;
} imagined;

static tandem_status plan_for_card(const tandem_model *model, const tandem_engine_params *params,
                                   tandem_plan **plan, sim_longest *longest, tandem_error *err)
{
    const sim_device_options as_it_is = {.hand_off_s = -1, .hit_power = TD_HIT_POWER};
    imagined *m = cli_calloc(1, sizeof(*m));
    tandem_status status = td_plan_begin(&m->setup, model, params, err);
    if (!status)
        status =
            sim_scenario_create(&m->setup, params->profile_path, &as_it_is, 0, &m->scenario, err);
    if (!status)
        status = td_plan_finish(&m->setup, &m->fit, plan, err);
    if (!status)
        status = sim_longest_request(&m->setup, &m->scenario, &m->fit.placement, longest, err);
    td_setup_destroy(&m->setup);
    free(m);
    return status;
}

static void print_device(const tandem_plan *plan, const tandem_plan_device *part)
{
    const tandem_device *device = part->device;
    bool is_cpu = part == plan->devices[plan->device_count - 1];
    printf("\n%s (%s)\n", device->id, device->name);
    if (!part->is_idle)
        printf("  runs       %s\n", part->runs);
    if (is_cpu && plan->why_cpu_weights)
        printf("  because    %s\n", cli_with_flags(plan->why_cpu_weights).text);
    const struct {
        const char *name;
        uint64_t bytes;
    } lines[] = {
        {"weights", part->weight_bytes},  {"KV pool", part->kv_bytes},
        {"states", part->state_bytes},    {"host pool", is_cpu ? plan->host_kv_bytes : 0},
        {"scratch", part->scratch_bytes}, {"staging", is_cpu ? plan->staging_bytes : 0},
        {"drafter", part->drafter_bytes},
    };
    for (size_t i = 0; i < TD_COUNT(lines); i++) {
        if (lines[i].bytes)
            printf("  %-10s %s\n", lines[i].name, td_size(lines[i].bytes).text);
    }
    printf("  in all     %s of the %s that %s allows%s\n", td_size(part->total_bytes).text,
           td_size(part->limit_bytes).text, cli_with_flags(part->limited_by).text,
           !is_cpu && device->kind != TANDEM_DEVICE_DISCRETE
               ? "; it is host RAM, and in the CPU's total too"
               : "");
}

static void print_speed(const tandem_plan *plan, const sim_longest *longest)
{
    if (!plan->speed) {
        puts("Speed        not known until `tandem profile` has measured it");
        return;
    }
    printf("Speed        predicted for one short request: prefill %.1f tokens/s, decode %.1f "
           "tokens/s\n",
           plan->speed->prefill_tokens_per_s, plan->speed->decode_tokens_per_s);
    if (longest->prompt)
        printf("Longest      simulated for a prompt of %u tokens: the first token after %.1f s, "
               "then %.1f tokens/s\n",
               longest->prompt, longest->first_token_s, longest->decode_tokens_per_s);
    if (plan->has_host_pool)
        printf(
            "Hybrid       at most %.2f times device-only, when requests fill the device's pool\n",
            plan->speed->hybrid_bound);
}

static void print_drafter(const tandem_plan_drafter *d)
{
    printf("Drafter      %s, for %u requests: weights %s, scratch %s, and %s for %u tokens\n",
           d->description, d->max_running, td_size(d->weight_bytes).text,
           td_size(d->scratch_bytes + d->staging_bytes).text,
           td_size(d->kv_bytes + d->state_bytes).text, d->kv_tokens);
}

static void print_expert_cache(const tandem_plan_expert_cache *cache)
{
    printf("Expert cache the latest %u of the CPU's experts (%.0f%%), in %s that shrinks to %s as "
           "the KV cache fills; at most about %.0f%% of picks should hit\n",
           cache->experts, 100 * cache->cached_share, td_size(cache->bytes).text,
           td_size(cache->least_bytes).text, 100 * cache->hit_share);
}

static void print_text(const tandem_plan *plan, const sim_longest *longest)
{
    printf("Device       %s: %s\n", plan->device, cli_with_flags(plan->why_device).text);
    for (size_t i = 0; i < plan->group_count; i++) {
        const tandem_plan_group *group = plan->groups[i];
        printf("KV cache     %s; %u tokens on the device and %u on the host", plan->kv_type,
               group->device_kv_tokens, group->host_kv_tokens);
        if (group->window)
            printf(", for the %u layers with a window of %u", group->layers, group->window);
        putchar('\n');
    }
    if (plan->states)
        printf("States       %s each; %u on the device, for requests and snapshots, and %u "
               "snapshots on the host\n",
               td_size(plan->states->bytes_each).text, plan->states->on_device,
               plan->states->on_host);
    if (plan->expert_cache)
        print_expert_cache(plan->expert_cache);
    printf("Host pool    %s: %s\n", plan->has_host_pool ? "yes" : "none", plan->why_host_pool);
    printf("Requests     up to %u at once, of %u tokens each, in steps of %u rows\n",
           plan->max_running, plan->context, plan->max_rows);
    if (plan->stream_rows)
        printf("Streaming    %s of the CPU's weights go to the GPU for a step of %u rows or more\n",
               td_size(plan->streamed_bytes).text, plan->stream_rows);
    if (plan->drafter)
        print_drafter(plan->drafter);
    print_speed(plan, longest);
    for (size_t i = 0; i < plan->device_count; i++)
        print_device(plan, plan->devices[i]);
}

static json_t *describe_device(const tandem_plan_device *part)
{
    return json_pack("{sssoss sisisisbsb sIsIsIsIsIss}", "id", part->device->id, "name",
                     cli_json_text(part->device->name), "runs", part->runs, "first_layer",
                     part->first_layer, "layers", part->layers, "expert_layers",
                     part->expert_layers, "embedding", part->has_embedding, "output",
                     part->has_output, "weight_bytes", (json_int_t)part->weight_bytes, "kv_bytes",
                     (json_int_t)part->kv_bytes, "state_bytes", (json_int_t)part->state_bytes,
                     "scratch_bytes", (json_int_t)part->scratch_bytes, "limit_bytes",
                     (json_int_t)part->limit_bytes, "limited_by",
                     cli_with_flags(part->limited_by).text);
}

static json_t *describe_group(const tandem_plan_group *group)
{
    return json_pack("{sisisisi}", "layers", group->layers, "window", group->window,
                     "device_kv_tokens", group->device_kv_tokens, "host_kv_tokens",
                     group->host_kv_tokens);
}

static json_t *describe_states(const tandem_plan_states *states)
{
    if (!states)
        return json_null();
    return json_pack("{sisIsisi}", "layers", states->layers, "bytes_each",
                     (json_int_t)states->bytes_each, "on_device", states->on_device, "on_host",
                     states->on_host);
}

static json_t *describe_drafter(const tandem_plan_drafter *d)
{
    if (!d)
        return json_null();
    return json_pack("{ssss sIsIsIsIsI sisisi}", "kind", d->is_mtp_head ? "mtp" : "model", "device",
                     d->device, "weight_bytes", (json_int_t)d->weight_bytes, "kv_bytes",
                     (json_int_t)d->kv_bytes, "state_bytes", (json_int_t)d->state_bytes,
                     "scratch_bytes", (json_int_t)d->scratch_bytes, "staging_bytes",
                     (json_int_t)d->staging_bytes, "kv_tokens", d->kv_tokens, "context", d->context,
                     "max_running", d->max_running);
}

static json_t *describe_expert_cache(const tandem_plan_expert_cache *cache)
{
    if (!cache)
        return json_null();
    return json_pack("{sisisIsIsfsf}", "layers", cache->layers, "experts", cache->experts, "bytes",
                     (json_int_t)cache->bytes, "least_bytes", (json_int_t)cache->least_bytes,
                     "cached_share", cache->cached_share, "expert_hit_share", cache->hit_share);
}

static json_t *describe_speed(const tandem_plan_speed *speed)
{
    if (!speed)
        return json_null();
    return json_pack("{sfsfsf}", "prefill_tokens_per_s", speed->prefill_tokens_per_s,
                     "decode_tokens_per_s", speed->decode_tokens_per_s, "hybrid_bound",
                     speed->hybrid_bound);
}

static json_t *describe_longest(const sim_longest *longest)
{
    if (!longest->prompt)
        return json_null();
    return json_pack("{sisfsf}", "prompt_tokens", longest->prompt, "first_token_s",
                     longest->first_token_s, "decode_tokens_per_s", longest->decode_tokens_per_s);
}

static json_t *describe_reasons(const tandem_plan *plan)
{
    const char *shared = plan->why_cpu_weights;
    return json_pack("{ssssso}", "device", cli_with_flags(plan->why_device).text, "host_pool",
                     plan->why_host_pool, "cpu_weights",
                     shared ? json_string(cli_with_flags(shared).text) : json_null());
}

static void print_json(const tandem_plan *plan, const sim_longest *longest)
{
    json_t *devices = json_array(), *groups = json_array();
    for (size_t i = 0; i < plan->device_count; i++)
        json_array_append_new(devices, describe_device(plan->devices[i]));
    for (size_t i = 0; i < plan->group_count; i++)
        json_array_append_new(groups, describe_group(plan->groups[i]));
    cli_print_json(
        json_pack("{sssoso sIsIsIsI sssisisososo sisisisi sososo}", "device", plan->device, "why",
                  describe_reasons(plan), "devices", devices, "device_bytes",
                  (json_int_t)plan->device_bytes, "host_bytes", (json_int_t)plan->host_bytes,
                  "host_kv_bytes", (json_int_t)plan->host_kv_bytes, "staging_bytes",
                  (json_int_t)plan->staging_bytes, "kv_type", plan->kv_type, "device_kv_tokens",
                  plan->device_kv_tokens, "host_kv_tokens", plan->host_kv_tokens, "layer_groups",
                  groups, "states", describe_states(plan->states), "expert_cache",
                  describe_expert_cache(plan->expert_cache), "context", plan->context,
                  "max_running", plan->max_running, "max_rows", plan->max_rows, "stream_rows",
                  plan->stream_rows, "predicted", describe_speed(plan->speed), "longest",
                  describe_longest(longest), "drafter", describe_drafter(plan->drafter)),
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

    tandem_plan *plan = NULL;
    sim_longest longest = {0};
    tandem_error err;
    if (names_a_card(&engine.params) ? plan_for_card(model, &engine.params, &plan, &longest, &err)
                                     : tandem_plan_create(model, &engine.params, &plan, &err)) {
        status = cli_fail_engine(&err);
    } else {
        (json ? print_json : print_text)(plan, &longest);
        status = CLI_DONE;
    }
    tandem_plan_destroy(plan);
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
