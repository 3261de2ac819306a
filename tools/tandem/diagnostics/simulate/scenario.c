#include "diagnostics/simulate/scenario.h"

#include <stdio.h>

#include "diagnostics/simulate/hollow.h"
#include "diagnostics/simulate/random.h"
#include "profile/file.h"

/* A profile file says nothing of memory. */
#define FILE_DEVICE_KV_TOKENS 16384U
#define FILE_HOST_GIB 64U

#define HOST_THREADS 8U

static void scale_curve(td_curve *curve, double factor)
{
    for (uint32_t i = 0; i < curve->count; i++)
        curve->ns[i] *= factor;
}

static td_costs mislead(td_costs costs, double error, uint64_t seed)
{
    double by[TD_COST_KINDS];
    uint64_t state = td_mix_u64(~seed);
    for (td_cost_kind kind = 0; kind < TD_COST_KINDS; kind++)
        by[kind] = 1 / (sim_uniform(&state) < 0.5 ? 1 - error : 1 + error);
    scale_curve(&costs.dense, by[TD_COST_DENSE]);
    scale_curve(&costs.head, by[TD_COST_DENSE]);
    scale_curve(&costs.prefill, by[TD_COST_PREFILL]);
    scale_curve(&costs.device_attention.by_tokens, by[TD_COST_ATTENTION]);
    scale_curve(&costs.host_attention.by_tokens, by[TD_COST_HOST]);
    costs.device_attention.row_ns *= by[TD_COST_ATTENTION];
    costs.host_attention.row_ns *= by[TD_COST_HOST];
    costs.bus_page_ns *= by[TD_COST_BUS];
    costs.host_page_ns *= by[TD_COST_BUS];
    costs.hand_off_ns *= by[TD_COST_HAND_OFF];
    return costs;
}

static tandem_status read_file(const char *path, const sim_device_options *o, sim_scenario *s,
                               tandem_error *err)
{
    if (sim_replaces_gpu_rates(o))
        return td_fail(err, TANDEM_E_INVALID,
                       "a profile file has the device's own rates; only " SIM_CARD_NAMES
                       " takes others");
    td_profile profile;
    tandem_status status = td_profile_read(path, &profile, err);
    if (status)
        return td_context(err, status,
                          "the profile is not " SIM_CARD_NAMES ", so it is read as a file");
    s->costs[SIM_GPU_SITE] = profile.costs;
    s->card.device_kv_tokens = FILE_DEVICE_KV_TOKENS;
    s->card.host_gib = FILE_HOST_GIB;
    if (o->host_gb_per_s > 0)
        sim_set_host_costs(&s->costs[SIM_GPU_SITE], &s->sizes, o->host_gb_per_s);
    if (o->hand_off_s >= 0)
        s->costs[SIM_GPU_SITE].hand_off_ns = s->card.hand_off_ns;
    return TANDEM_OK;
}

static void imagine_devices(td_setup *setup, const sim_card *card)
{
    static const td_backend backend = {.name = "imagined"};
    td_device_info gpu = sim_hollow_device();
    gpu.backend = &backend;
    gpu.free_bytes = (uint64_t)(card->free_gib * TD_GIB);
    snprintf(gpu.name, sizeof(gpu.name), "the profile %s", card->name ? card->name : "given");
    setup->devices = td_device_list_of(&gpu);

    td_device_info *cpu = &setup->devices.of[TD_CPU_SITE];
    cpu->threads = HOST_THREADS;
    snprintf(cpu->name, sizeof(cpu->name), "its host");
    setup->imagined_host = (td_host_memory){(uint64_t)(card->host_gib * TD_GIB), "its memory"};
    snprintf(setup->why, sizeof(setup->why), "%s, whose rates are assumed", gpu.name);
}

tandem_status sim_scenario_create(td_setup *setup, const char *profile, const sim_device_options *o,
                                  uint64_t seed, sim_scenario *out, tandem_error *err)
{
    *out = (sim_scenario){.card = sim_card_by_name(profile, o),
                          .sizes = sim_sizes_of(setup->model, setup->quantize),
                          .hit_power = o->hit_power};
    if (out->card.name) {
        sim_processor gpu = sim_gpu_of(&out->card), cpu = sim_cpu_of(out->card.host_gb_per_s);
        out->costs[SIM_GPU_SITE] = sim_costs_of(&out->sizes, &gpu, &out->card);
        td_costs on_cpu = sim_costs_of(&out->sizes, &cpu, &out->card);
        on_cpu.hand_off_ns = on_cpu.launch_ns = 0;
        out->costs[TD_CPU_SITE] = on_cpu;
        setup->costs[TD_CPU_SITE] = mislead(on_cpu, o->cost_error, seed + 1);
        setup->has_costs[TD_CPU_SITE] = true;
    } else {
        TD_TRY(read_file(profile, o, out, err));
    }
    setup->costs[SIM_GPU_SITE] = mislead(out->costs[SIM_GPU_SITE], o->cost_error, seed);
    setup->has_costs[SIM_GPU_SITE] = true;
    imagine_devices(setup, &out->card);
    return TANDEM_OK;
}
