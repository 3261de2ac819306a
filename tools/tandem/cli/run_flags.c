#include "cli/run_flags.h"

#include <float.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/chat_template.h"
#include "common/cli.h"
#include "common/input.h"

static bool is_utf8(const char *text)
{
    json_t *if_utf8 = json_string(text);
    bool is_valid = if_utf8 != NULL;
    json_decref(if_utf8);
    return is_valid;
}

static const char *store_system(const cli_flag *flag, const char *value, void *field,
                                char wanted[96])
{
    return is_utf8(value) ? cli_store_text(flag, value, field, wanted) : "UTF-8 text";
}

static const char *store_stop(const cli_flag *flag, const char *value, void *field, char wanted[96])
{
    (void)flag;
    cli_options *options = field;
    snprintf(wanted, 96, "1 to 1,024 bytes of UTF-8, at most %d times", TANDEM_MAX_STOPS);
    if (!is_utf8(value) || !*value || strlen(value) > TANDEM_MAX_STOP_BYTES ||
        options->request.stop_count == TANDEM_MAX_STOPS)
        return wanted;
    options->stops[options->request.stop_count++] = value;
    return NULL;
}

static const char *store_seed(const cli_flag *flag, const char *value, void *field, char wanted[96])
{
    cli_options *options = field;
    options->has_seed = true;
    return cli_store_u64(flag, value, &options->request.seed, wanted);
}

#define AT(field) offsetof(cli_options, field)

/* clang-format off */
static const cli_flag flags[] = {
    {"--prompt", "TEXT", cli_store_text, AT(prompt), 0, 0, "the prompt, after any piped text; also -p"},
    {"--system", "TEXT", store_system, AT(system), 0, 0, "the system message, unless one is given"},
    {"--input", "FILE", cli_store_text, AT(input), 0, 0, "a batch in JSON Lines; - is stdin"},
    {"--output", "FILE", cli_store_text, AT(output), 0, 0,
     "append the batch's results here, and do only what it lacks"},
    {"--json", NULL, cli_store_switch, AT(json), 0, 0, "print JSON"},
    {"--logprobs", "N", cli_store_u32, AT(request.logprobs), 0, TANDEM_MAX_LOGPROBS,
     "list the N likeliest tokens at each step, in JSON"},
    {"--stats", "FILE", cli_store_text, AT(stats), 0, 0, "write statistics as JSON"},

    CLI_HEADING("Sampling"),
    {"--max-tokens", "N", cli_store_u32, AT(request.max_tokens), 1, UINT32_MAX,
     "most tokens to generate (until the context is full)"},
    {"--temperature", "T", cli_store_float, AT(request.temperature), 0, 100,
     "0 takes the likeliest token (0; in a chat, the model's)"},
    {"--top-k", "N", cli_store_u32, AT(request.top_k), 0, UINT32_MAX,
     "draw from the N likeliest tokens (all)"},
    {"--top-p", "P", cli_store_float, AT(request.top_p), 0, 1,
     "draw from the likeliest that sum to P (1)"},
    {"--min-p", "P", cli_store_float, AT(request.min_p), 0, 1,
     "drop tokens under P times the likeliest (0)"},
    {"--seed", "N", store_seed, 0, 0, 0x1p64, "make draws repeatable (random)"},
    {"--stop", "TEXT", store_stop, 0, 0, 0, "end before this text; may be repeated"},
    {"--ignore-eos", NULL, cli_store_switch, AT(request.ignore_eos), 0, 0,
     "go on after the end-of-text token"},

    CLI_HEADING("Chat templates"),
    {"--raw", NULL, cli_store_switch, AT(raw), 0, 0, "continue the prompt, with no chat template"},
    {"--chat-template-kwargs", "JSON", cli_store_json_object, AT(template_variables), 0, 0,
     "further variables for the chat template"},
    {0},
};
/* clang-format on */

/* NULL if the flags make sense together. */
static const char *find_conflict(const cli_options *o)
{
    if (o->prompt && o->input)
        return "give -p or --input, not both";
    if (o->output && !o->input)
        return "--output is for a batch; add --input, or redirect stdout";
    if (o->output && strcmp(o->output, "-") == 0)
        return "--output takes a file; leave it out to write to stdout";
    if (o->raw && o->engine.chat_template)
        return "give --raw or --chat-template, not both";
    if (o->raw && (o->system || o->template_variables))
        return "--system and --chat-template-kwargs need a chat template; leave out --raw";
    if (cli_is_same_file(o->stats, o->engine.chat_template))
        return "--stats would overwrite the chat template; name another file";
    if (o->request.logprobs && !o->json && !o->input)
        return "--logprobs are only written as JSON; add --json";
    return NULL;
}

/* A flag that was not given has left NAN, or UINT32_MAX. */
static void settle_sampling(cli_options *o)
{
    tandem_request_params *p = &o->request;
    o->has_temperature = !isnan(p->temperature);
    o->has_top_k = p->top_k != UINT32_MAX;
    o->has_top_p = !isnan(p->top_p);
    o->has_min_p = !isnan(p->min_p);
    if (!o->has_temperature)
        p->temperature = 0;
    if (!o->has_top_k)
        p->top_k = 0;
    if (!o->has_top_p)
        p->top_p = 1;
    if (!o->has_min_p)
        p->min_p = 0;
    if (p->top_p == 0) /* in the API a zero asks for the default */
        p->top_p = FLT_MIN;
}

void cli_warn_of_idle_filters(const cli_options *options, float temperature)
{
    const tandem_request_params *p = &options->request;
    if (temperature == 0 && (p->top_k > 1 || p->top_p < 1 || p->min_p > 0))
        cli_log(NULL, TANDEM_LOG_WARNING,
                "--top-k, --top-p and --min-p change nothing at temperature 0; set --temperature");
}

bool cli_run_parse(const cli_command *command, int argc, char **argv, cli_options *out, int *status)
{
    *out = (cli_options){.request = {.size = sizeof(out->request),
                                     .stop = out->stops,
                                     .temperature = NAN,
                                     .top_k = UINT32_MAX,
                                     .top_p = NAN,
                                     .min_p = NAN}};
    cli_flag_group groups[] = {
        {flags, out}, cli_engine_flags(&out->engine), cli_prompt_cache_flags(&out->engine), {0}};
    if (!cli_parse(command, groups, argc, argv, &out->model, status))
        return false;
    settle_sampling(out);
    const char *conflict = find_conflict(out);
    if (conflict)
        return !cli_fail(CLI_USAGE, "%s", conflict);
    if (out->input && !out->engine.max_token_gap)
        out->engine.max_token_gap = "none";
    return cli_engine_settle(&out->engine);
}
