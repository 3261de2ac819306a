#include "engine/report.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"

static void add(td_share_text *out, const char *item)
{
    size_t used = strlen(out->text);
    snprintf(out->text + used, sizeof(out->text) - used, "%s%s", used ? ", " : "", item);
}

static void add_layers(td_share_text *out, const char *before, uint32_t first, uint32_t end,
                       const char *after)
{
    char item[80];
    if (end > first + 1)
        snprintf(item, sizeof(item), "%slayers %u-%u%s", before, first, end - 1, after);
    else
        snprintf(item, sizeof(item), "%slayer %u%s", before, first, after);
    if (end > first)
        add(out, item);
}

td_share_text td_share_describe(const td_spec *spec, const td_share *share)
{
    td_share_text out = {""};
    uint32_t first_whole =
        td_spec_experts(spec).count ? share->first_expert_layer : share->first_layer;
    if (share->table && spec->table_width)
        add(&out, "the per-layer embeddings");
    if (share->embedding)
        add(&out, "the embedding");
    add_layers(&out, "", share->first_layer, first_whole, " without experts");
    add_layers(&out, "", first_whole, share->end_layer, "");
    if (td_spec_experts(spec).count)
        add_layers(&out, "the experts of ", share->end_layer, share->end_expert_layer, "");
    if (share->head)
        add(&out, "the output");
    return out;
}

td_ids_text td_placement_ids(const td_placement *placement)
{
    td_ids_text out = {""};
    for (uint32_t i = 1; i <= placement->site_count; i++) {
        uint32_t site = i % placement->site_count;
        size_t used = strlen(out.text);
        if (td_share_computes(&placement->shares[site]))
            snprintf(out.text + used, sizeof(out.text) - used, "%s%s", used ? "," : "",
                     td_device_id_of(&placement->devices[site]).text);
    }
    return out;
}

td_share_text td_drafter_describe(const td_placement *drafter)
{
    td_share_text out;
    snprintf(out.text, sizeof(out.text), "%s, on %.100s",
             td_is_mtp_head(&drafter->model->spec) ? "the MTP head" : "the draft model",
             td_placement_ids(drafter).text);
    return out;
}

uint32_t td_pool_tokens(const td_placement *placement, td_tier tier)
{
    uint32_t pages = 0;
    for (uint32_t group = 0; group < placement->model->spec.group_count; group++)
        pages = TD_MAX(pages, placement->shape.pages[group][tier]);
    return pages * TD_PAGE_TOKENS;
}

void td_report_warnings(const td_setup *setup, const td_fit *fit)
{
    const tandem_engine_params *params = &setup->params;
    const td_placement *placement = &fit->placement;
    const td_spec *spec = &placement->model->spec;
    uint32_t context = placement->shape.context;
    bool is_hybrid =
        setup->schedule != TD_SCHEDULE_AUTO && setup->schedule != TD_SCHEDULE_DEVICE_ONLY;
    for (uint32_t site = 1; site < placement->site_count; site++) {
        if (placement->devices[site].kind == TD_DEVICE_SOFTWARE)
            td_log(params, TANDEM_LOG_WARNING,
                   "%s is a software driver, far slower than " TD_PARAM(device) " = cpu",
                   td_device_id_of(&placement->devices[site]).text);
    }
    if (fit->favours_kv)
        td_log(params, TANDEM_LOG_WARNING,
               "the CPU holds %s, to leave room for the KV of long texts; if yours are short, "
               "lower " TD_PARAM(context),
               td_share_describe(spec, &placement->shares[TD_CPU_SITE]).text);
    else if (fit->is_short)
        td_log(params, TANDEM_LOG_WARNING, "the weights do not fit %s, so the CPU runs %s",
               fit->rooms[placement->site_count - 1].limited_by,
               td_share_describe(spec, &placement->shares[TD_CPU_SITE]).text);
    if (placement->site_count == 1 && (is_hybrid || params->host_kv_tokens))
        td_log(params, TANDEM_LOG_WARNING,
               "the CPU has one KV pool and nothing to split, so the schedule is device-only");
    if (context > spec->context)
        td_log(
            params, TANDEM_LOG_WARNING,
            "the context of %u tokens is above the model's own %u; text may get worse beyond that",
            context, spec->context);
    if (context < fit->wanted_context)
        td_log(params, TANDEM_LOG_WARNING,
               "the KV cache holds %u tokens, so a request ends there, and not at %u", context,
               fit->wanted_context);
}

void td_report_fit(const td_setup *setup, const td_fit *fit, const td_exec_memory *memory)
{
    const td_placement *placement = &fit->placement;
    for (const td_site *site = memory->sites; site < memory->sites + placement->site_count;
         site++) {
        if (td_share_runs(site->share))
            td_log(&setup->params, TANDEM_LOG_INFO, "%s (%s): %s of weights",
                   td_device_id_of(site->info).text, site->info->name,
                   td_size(td_site_bytes_of(site).weights).text);
    }
    td_log(&setup->params, TANDEM_LOG_INFO, "KV pools of %u tokens there and %u on the host",
           td_pool_tokens(placement, TD_TIER_DEVICE), td_pool_tokens(placement, TD_TIER_HOST));
    td_report_warnings(setup, fit);
}
