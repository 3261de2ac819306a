#include "diagnostics/simulate/card.h"

#include <strings.h>

#include "layout/experts.h"

#define COST_ERROR 0.1F

#define AT(field) offsetof(sim_device_options, field)

/* clang-format off */
static const cli_flag flags[] = {
    CLI_HEADING("The imagined machine"),
    {"--host-bandwidth", "GBPS", cli_store_float, AT(host_gb_per_s), 0.001, 1e6,
     "the CPU's KV read rate (the profile's)"},
    {"--weight-bandwidth", "GBPS", cli_store_float, AT(weight_gb_per_s), 0.001, 1e6,
     "in place of a named card's weight read rate"},
    {"--kv-bandwidth", "GBPS", cli_store_float, AT(kv_gb_per_s), 0.001, 1e6,
     "in place of its KV read rate"},
    {"--bus-bandwidth", "GBPS", cli_store_float, AT(bus_gb_per_s), 0.001, 1e6,
     "in place of its bus rate"},
    {"--tflops", "N", cli_store_float, AT(tflops), 0.001, 1e6, "in place of its arithmetic rate"},
    {"--hand-off", "TIME", cli_store_seconds, AT(hand_off_s), 0, 0,
     "between device and CPU, such as 0.1ms (the profile's)"},
    {"--cost-error", "SHARE", cli_store_float, AT(cost_error), 0, 0.9,
     "how far true costs are from the scheduler's tables (0.1)"},
    {"--hit-power", "P", cli_store_float, AT(hit_power), 0.01, 1,
     "a cache of a share f of the experts serves f^P of the picks (0.45)"},
    {0},
};
/* clang-format on */

cli_flag_group sim_device_flags(sim_device_options *options)
{
    *options =
        (sim_device_options){.hand_off_s = -1, .cost_error = COST_ERROR, .hit_power = TD_HIT_POWER};
    return (cli_flag_group){flags, options};
}

bool sim_replaces_gpu_rates(const sim_device_options *o)
{
    return o->weight_gb_per_s > 0 || o->kv_gb_per_s > 0 || o->bus_gb_per_s > 0 || o->tflops > 0;
}

bool sim_device_is_default(const sim_device_options *o)
{
    return !sim_replaces_gpu_rates(o) && o->host_gb_per_s <= 0 && o->hand_off_s < 0 &&
           o->cost_error == COST_ERROR && o->hit_power == TD_HIT_POWER;
}

static const sim_card cards[] = {
    /* name; weights, KV, TFLOP/s, bus; the CPU; a hand-off; GiB on each side; a pool */
    {"8g", 230, 230, 30, 12, 50, 50e3, 7.5, 48, 0},
    {"12g", 290, 290, 25, 24, 50, 50e3, 11.5, 48, 0},
    {"24g", 850, 850, 140, 24, 50, 50e3, 23.5, 48, 0},
    {"t4", 240, 200, 25, 12, 35, 30e3, 14.5, 160, 3000},
    {"a10", 480, 450, 60, 24, 60, 30e3, 22, 120, 26400},
};

static const sim_card *find(const char *name)
{
    for (size_t i = 0; i < TD_COUNT(cards); i++) {
        if (strcasecmp(name, cards[i].name) == 0)
            return &cards[i];
    }
    return NULL;
}

bool sim_is_card(const char *name)
{
    return find(name) != NULL;
}

static double given_or(float given, double fallback)
{
    return given > 0 ? given : fallback;
}

sim_card sim_card_by_name(const char *name, const sim_device_options *o)
{
    const sim_card *found = find(name);
    sim_card card = found ? *found : (sim_card){0};
    card.weight_gb_per_s = given_or(o->weight_gb_per_s, card.weight_gb_per_s);
    card.kv_gb_per_s = given_or(o->kv_gb_per_s, card.kv_gb_per_s);
    card.tflops = given_or(o->tflops, card.tflops);
    card.bus_gb_per_s = given_or(o->bus_gb_per_s, card.bus_gb_per_s);
    card.host_gb_per_s = given_or(o->host_gb_per_s, card.host_gb_per_s);
    if (o->hand_off_s >= 0)
        card.hand_off_ns = o->hand_off_s * 1e9;
    return card;
}

/* Experts' tiles are part empty, and the delta rule has no use for matrix units. */
sim_processor sim_gpu_of(const sim_card *card)
{
    double flops = card->tflops * 1e3;
    return (sim_processor){.weight_bytes = card->weight_gb_per_s,
                           .kv_bytes = card->kv_gb_per_s,
                           .matrix_flops = flops,
                           .expert_flops = flops / 2,
                           .attention_flops = flops,
                           .recurrent_flops = flops / 8,
                           .layer_ns = 30e3};
}

/* At 50 GB/s: 2 TOP/s of quantised matrices, and 360 GFLOP/s of all else. A host that reads faster
 * is taken to have more cores too. */
sim_processor sim_cpu_of(double host_gb_per_s)
{
    double scale = host_gb_per_s / 50;
    return (sim_processor){.weight_bytes = host_gb_per_s,
                           .kv_bytes = host_gb_per_s,
                           .matrix_flops = 2000 * scale,
                           .expert_flops = 2000 * scale,
                           .attention_flops = 360 * scale,
                           .recurrent_flops = 360 * scale,
                           .layer_ns = 30e3};
}

double sim_dram_rate(double host_gb_per_s)
{
    return 1.2 * host_gb_per_s;
}

/* Each byte is read, written to staging, and read from there. */
double sim_staged_rate(const sim_card *card)
{
    return TD_MIN(card->bus_gb_per_s, sim_dram_rate(card->host_gb_per_s) / 3);
}

double sim_thread_copy_rate(const sim_card *card)
{
    return card->host_gb_per_s / 5;
}
