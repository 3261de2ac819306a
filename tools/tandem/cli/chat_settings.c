#include "cli/chat_settings.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

#include "common/cli.h"
#include "common/sampling.h"

enum {
    TEMPERATURE,
    TOP_K,
    TOP_P,
    MIN_P,
    REPETITION_PENALTY,
    MAX_TOKENS,
    SEED,
    SETTINGS
};

#define AT(field) offsetof(tandem_request_params, field)

/* The names are those of a request's fields. `help` is what a zero means, if not zero. */
static const cli_flag table[SETTINGS] = {
    [TEMPERATURE] = {"temperature", "T", cli_store_float, AT(temperature), 0, 100, NULL},
    [TOP_K] = {"top_k", "N", cli_store_u32, AT(top_k), 0, UINT32_MAX, "all"},
    [TOP_P] = {"top_p", "P", cli_store_float, AT(top_p), 0, 1, NULL},
    [MIN_P] = {"min_p", "P", cli_store_float, AT(min_p), 0, 1, NULL},
    [REPETITION_PENALTY] = {"repetition_penalty", "R", cli_store_float, AT(repetition_penalty),
                            0.01, 100, NULL},
    [MAX_TOKENS] = {"max_tokens", "N", cli_store_u32, AT(max_tokens), 1, UINT32_MAX,
                    "until the context is full"},
    [SEED] = {"seed", "N", cli_store_u64, AT(seed), 0, 0x1p64, NULL},
};

static bool is_chosen(const cli_chat_settings *s, unsigned setting)
{
    return (s->chosen & 1U << setting) != 0;
}

static void restore_default(cli_chat_settings *s, unsigned setting)
{
    size_t offset = table[setting].offset;
    memcpy((char *)&s->params + offset, (const char *)&s->defaults + offset,
           setting == SEED ? sizeof(uint64_t) : sizeof(uint32_t));
    s->chosen &= ~(1U << setting);
}

/* A model that suggests a filter but no temperature means 1, as it does to `transformers`. */
static tandem_request_params suggested_by(const tandem_model *model)
{
    tandem_request_params p = {
        .size = sizeof(p), .temperature = -1, .top_p = 1, .repetition_penalty = 1};
    tandem_error err;
    if (tandem_model_sampling(model, &p, &err))
        cli_fail(CLI_DONE, "warning: the model's suggested sampling is not used: %s", err.message);
    if (p.temperature < 0)
        p.temperature = p.top_k || p.top_p < 1 || p.min_p > 0 ? 1 : 0;
    return p;
}

cli_chat_settings cli_chat_settings_start(const tandem_model *model, const cli_options *options)
{
    const bool has_flag[SETTINGS] = {
        [TEMPERATURE] = options->has_temperature,
        [TOP_K] = options->has_top_k,
        [TOP_P] = options->has_top_p,
        [MIN_P] = options->has_min_p,
        [MAX_TOKENS] = options->request.max_tokens != 0,
        [SEED] = options->has_seed,
    };
    cli_chat_settings s = {.params = options->request, .defaults = suggested_by(model)};
    for (unsigned setting = 0; setting < SETTINGS; setting++) {
        if (has_flag[setting])
            s.chosen |= 1U << setting;
        else
            restore_default(&s, setting);
    }
    return s;
}

tandem_request_params cli_chat_settings_for_turn(const cli_chat_settings *settings)
{
    tandem_request_params params = settings->params;
    if (!is_chosen(settings, SEED))
        params.seed = cli_random();
    if (params.top_p == 0) /* in the API a zero asks for the default */
        params.top_p = FLT_MIN;
    return params;
}

/* It may be spelt as the flag is: --top-k or top-k. SETTINGS if there is none. */
static unsigned find(const char *name)
{
    char field[32];
    snprintf(field, sizeof(field), "%s", name + strspn(name, "-"));
    for (char *dash = field; (dash = strchr(dash, '-')) != NULL;)
        *dash = '_';
    unsigned setting = 0;
    while (setting < SETTINGS && strcmp(field, table[setting].name) != 0)
        setting++;
    return setting;
}

bool cli_chat_settings_set(cli_chat_settings *settings, const char *name, const char *value,
                           tandem_error *err)
{
    unsigned setting = find(name);
    if (setting == SETTINGS)
        return cli_refuse(err, "there is no setting \"%.100s\"; /set lists them", name);
    if (strcmp(value, "default") == 0) {
        restore_default(settings, setting);
        return true;
    }
    const cli_flag *f = &table[setting];
    tandem_request_params changed = settings->params;
    char text[96];
    const char *wanted = f->store(f, value, (char *)&changed + f->offset, text);
    if (wanted)
        return cli_refuse(err, "%s takes %s, or default, not \"%.100s\"", f->name, wanted, value);
    settings->params = changed;
    settings->chosen |= 1U << setting;
    return true;
}

/* The seed is a string, since JSON's readers round large numbers. */
static json_t *value_of(const cli_chat_settings *s, unsigned setting)
{
    const void *field = (const char *)&s->params + table[setting].offset;
    if (setting == SEED)
        return json_sprintf("%" PRIu64, s->params.seed);
    if (table[setting].store == cli_store_u32)
        return json_integer(*(const uint32_t *)field);
    return json_real(*(const float *)field);
}

static void write_value(const json_t *value, char out[64])
{
    if (json_is_string(value))
        snprintf(out, 64, "%s", json_string_value(value));
    else if (json_is_number(value))
        snprintf(out, 64, json_is_real(value) ? "%.7g" : "%.0f", json_number_value(value));
    else
        out[0] = '\0';
}

void cli_chat_settings_print(const cli_chat_settings *settings, FILE *to)
{
    for (unsigned setting = 0; setting < SETTINGS; setting++) {
        json_t *value = value_of(settings, setting);
        char text[64];
        write_value(value, text);
        json_decref(value);
        const char *shown =
            table[setting].help && strcmp(text, "0") == 0 ? table[setting].help : text;
        if (setting == SEED && !is_chosen(settings, SEED))
            shown = "random";
        fprintf(to, "  %-19s %s%s\n", table[setting].name, shown,
                is_chosen(settings, setting) ? "" : " (default)");
    }
}

json_t *cli_chat_settings_save(const cli_chat_settings *settings)
{
    json_t *saved = json_object();
    for (unsigned setting = 0; setting < SETTINGS; setting++) {
        if (is_chosen(settings, setting) &&
            json_object_set_new(saved, table[setting].name, value_of(settings, setting)) != 0)
            cli_out_of_memory();
    }
    return saved;
}

bool cli_chat_settings_load(cli_chat_settings *settings, json_t *saved, tandem_error *err)
{
    cli_chat_settings changed = *settings;
    const char *name;
    json_t *value;
    json_object_foreach (saved, name, value) {
        char text[64];
        write_value(value, text);
        if (!cli_chat_settings_set(&changed, name, text, err))
            return false;
    }
    *settings = changed;
    return true;
}
