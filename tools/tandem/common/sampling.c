#include "common/sampling.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#include "common/cli.h"

#define BANNED_BIAS (-100)

bool cli_refuse(tandem_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof(err->message), format, args);
    va_end(args);
    err->status = TANDEM_E_INVALID;
    return false;
}

uint64_t cli_random(void)
{
    uint64_t bits;
    return getentropy(&bits, sizeof(bits)) == 0 ? bits : (uint64_t)clock() * 0x9E3779B97F4A7C15U;
}

bool cli_is_whole(const json_t *value, double min, double max)
{
    double number = json_number_value(value);
    return json_is_number(value) && number == floor(number) && number >= min && number <= max;
}

bool cli_read_count(const char *key, const json_t *value, double min, uint32_t *out,
                    tandem_error *err)
{
    if (!cli_is_whole(value, min, UINT32_MAX))
        return cli_refuse(err, "\"%s\" must be a whole number of at least %.0f", key, fmax(min, 0));
    *out = (uint32_t)fmax(json_number_value(value), 0);
    return true;
}

int32_t *cli_read_ids(const json_t *list)
{
    int32_t *ids = json_is_array(list) ? cli_calloc(json_array_size(list), sizeof(int32_t)) : NULL;
    for (size_t i = 0; ids && i < json_array_size(list); i++) {
        if (!cli_is_whole(json_array_get(list, i), INT32_MIN, INT32_MAX)) {
            free(ids);
            return NULL;
        }
        ids[i] = (int32_t)json_number_value(json_array_get(list, i));
    }
    return ids;
}

typedef struct reading {
    tandem_request_params *params;
    cli_sampling_lists *lists;
    const char *key;
    json_t *value;
    void *field;
    tandem_error *err;
} reading;

static bool read_texts(const reading *r, const char ***texts, size_t *count)
{
    *count = json_is_array(r->value) ? json_array_size(r->value) : 1;
    *texts = cli_calloc(*count, sizeof(char *));
    *(const char ***)r->field = *texts;
    for (size_t i = 0; i < *count; i++) {
        const json_t *text = json_is_array(r->value) ? json_array_get(r->value, i) : r->value;
        if (!json_is_string(text) || strlen(json_string_value(text)) != json_string_length(text))
            return cli_refuse(r->err, "\"%s\" must be a string or a list of strings", r->key);
        (*texts)[i] = json_string_value(text);
    }
    return true;
}

static bool read_stops(const reading *r)
{
    return read_texts(r, &r->lists->stops, &r->params->stop_count);
}

static bool read_breakers(const reading *r)
{
    return read_texts(r, &r->lists->breakers, &r->params->dry_breaker_count);
}

static bool add_bias(const reading *r, double token, const json_t *bias)
{
    double amount = json_is_false(bias) ? BANNED_BIAS : json_number_value(bias);
    if (token < 0 || token > INT32_MAX || fabs(amount) >= FLT_MAX ||
        !(json_is_number(bias) || json_is_false(bias)))
        return false;
    r->lists->biases[r->params->logit_bias_count++] =
        (tandem_logit_bias){(int32_t)token, (float)amount};
    return true;
}

/* OpenAI's object, or llama.cpp's list of pairs. In either, false bans a token. */
static bool read_biases(const reading *r)
{
    r->params->logit_bias = r->lists->biases = cli_calloc(
        json_object_size(r->value) + json_array_size(r->value), sizeof(tandem_logit_bias));
    bool valid = json_is_object(r->value) || json_is_array(r->value);
    const char *key;
    json_t *bias;
    json_object_foreach (r->value, key, bias) {
        char *end;
        long token = strtol(key, &end, 10);
        valid = valid && *key && !*end && add_bias(r, (double)token, bias);
    }
    for (size_t i = 0; valid && i < json_array_size(r->value); i++) {
        const json_t *pair = json_array_get(r->value, i), *token = json_array_get(pair, 0);
        valid = json_array_size(pair) == 2 && cli_is_whole(token, 0, INT32_MAX) &&
                add_bias(r, json_number_value(token), json_array_get(pair, 1));
    }
    return valid || cli_refuse(r->err, "\"logit_bias\" must map token ids to numbers");
}

static bool read_stop_tokens(const reading *r)
{
    r->params->stop_tokens = r->lists->stop_tokens = cli_read_ids(r->value);
    r->params->stop_token_count = json_array_size(r->value);
    return r->lists->stop_tokens ||
           cli_refuse(r->err, "\"stop_token_ids\" must be a list of token ids");
}

static bool read_number(const reading *r)
{
    if (!json_is_number(r->value) || fabs(json_number_value(r->value)) > FLT_MAX)
        return cli_refuse(r->err, "\"%s\" must be a number", r->key);
    *(float *)r->field = (float)json_number_value(r->value);
    return true;
}

/* In the API a zero asks for the default, so here it becomes the smallest number. */
static bool read_mass(const reading *r)
{
    bool is_valid = read_number(r);
    if (*(float *)r->field == 0)
        *(float *)r->field = FLT_MIN;
    return is_valid;
}

/* llama.cpp writes -1 for "off". */
static bool read_sigmas(const reading *r)
{
    bool is_valid = read_number(r);
    r->params->top_n_sigma = fmaxf(r->params->top_n_sigma, 0);
    return is_valid;
}

static bool read_repetition(const reading *r)
{
    return json_number_value(r->value) >= FLT_MIN
               ? read_number(r)
               : cli_refuse(r->err, "\"repetition_penalty\" must be a number above 0; 1 is none");
}

/* Other runtimes write -1 for "no limit". */
static bool read_max_tokens(const reading *r)
{
    return cli_read_count(r->key, r->value, cli_is_whole(r->value, -1, -1) ? -1 : 1, r->field,
                          r->err);
}

/* Other runtimes write -1 for "all". */
static bool read_count(const reading *r)
{
    return cli_read_count(r->key, r->value, -1, r->field, r->err);
}

static bool read_positive_count(const reading *r)
{
    return cli_read_count(r->key, r->value, 1, r->field, r->err);
}

/* llama.cpp writes 0 for "off". One token has no repeats. */
static bool read_dry_window(const reading *r)
{
    bool is_valid = read_count(r);
    if (cli_is_whole(r->value, 0, 0))
        r->params->dry_window = 1;
    return is_valid;
}

/* Other runtimes write -1 for "any". */
static bool read_seed(const reading *r)
{
    if (cli_is_whole(r->value, -1, -1))
        return true;
    bool is_real = json_is_real(r->value) && cli_is_whole(r->value, -0x1p53, 0x1p53);
    r->params->seed =
        (uint64_t)(is_real ? (json_int_t)json_real_value(r->value) : json_integer_value(r->value));
    return is_real || json_is_integer(r->value) ||
           cli_refuse(r->err, "\"seed\" must be an integer");
}

static bool read_flag(const reading *r)
{
    *(bool *)r->field = json_is_true(r->value);
    return json_is_boolean(r->value) || cli_refuse(r->err, "\"%s\" must be true or false", r->key);
}

#define AT(field) offsetof(tandem_request_params, field)

static const struct field {
    const char *key;
    bool (*read)(const reading *r);
    size_t offset;
} fields[] = {
    {"temperature", read_number, AT(temperature)},
    {"top_k", read_count, AT(top_k)},
    {"top_p", read_mass, AT(top_p)},
    {"min_p", read_number, AT(min_p)},
    {"presence_penalty", read_number, AT(presence_penalty)},
    {"frequency_penalty", read_number, AT(frequency_penalty)},
    {"repetition_penalty", read_repetition, AT(repetition_penalty)},
    {"repetition_window", read_count, AT(repetition_window)},
    {"dry_multiplier", read_number, AT(dry_multiplier)},
    {"dry_base", read_number, AT(dry_base)},
    {"dry_allowed_length", read_positive_count, AT(dry_allowed_length)},
    {"dry_penalty_last_n", read_dry_window, AT(dry_window)},
    {"dry_sequence_breakers", read_breakers, AT(dry_breakers)},
    {"top_n_sigma", read_sigmas, AT(top_n_sigma)},
    {"typical_p", read_mass, AT(typical_p)},
    {"xtc_probability", read_number, AT(xtc_probability)},
    {"xtc_threshold", read_mass, AT(xtc_threshold)},
    {"min_tokens", read_count, AT(min_tokens)},
    {"max_tokens", read_max_tokens, AT(max_tokens)},
    {"max_completion_tokens", read_max_tokens, AT(max_tokens)},
    {"seed", read_seed, AT(seed)},
    {"ignore_eos", read_flag, AT(ignore_eos)},
    {"stop", read_stops, AT(stop)},
    {"stop_token_ids", read_stop_tokens, AT(stop_tokens)},
    {"logit_bias", read_biases, AT(logit_bias)},
};

static const struct field *find(const char *key)
{
    for (size_t i = 0; i < sizeof(fields) / sizeof(fields[0]); i++) {
        if (strcmp(key, fields[i].key) == 0)
            return &fields[i];
    }
    return NULL;
}

bool cli_sampling_has(const char *key)
{
    return find(key) != NULL;
}

bool cli_sampling_read(tandem_request_params *params, cli_sampling_lists *lists, const char *key,
                       json_t *value, tandem_error *err)
{
    const struct field *field = find(key);
    return field &&
           field->read(&(reading){params, lists, key, value, (char *)params + field->offset, err});
}

void cli_sampling_free(cli_sampling_lists *lists)
{
    free(lists->stops);
    free(lists->breakers);
    free(lists->stop_tokens);
    free(lists->biases);
}
