#include "request.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "cli.h"

__attribute__((format(printf, 2, 3))) static bool refuse(cli_request *request, const char *format,
                                                         ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(request->err.message, sizeof(request->err.message), format, args);
    va_end(args);
    request->err.status = TANDEM_E_INVALID;
    return false;
}

cli_request cli_request_start(const tandem_model *model, const cli_template *template,
                              const cli_options *options)
{
    cli_request request = {
        .params = options->request, .model = model, .template = template, .options = options};
    if (!options->has_seed && getentropy(&request.params.seed, sizeof(request.params.seed)) != 0)
        request.params.seed = (uintptr_t)&request;
    return request;
}

void cli_request_free(cli_request *request)
{
    json_decref(request->json);
    tandem_prompt_free(&request->prompt);
    free(request->ids);
    free(request->stops);
    free(request->biases);
}

static bool use_tokens(cli_request *request, bool is_valid)
{
    request->params.prompt = request->prompt.tokens.ids;
    request->params.prompt_len = request->prompt.tokens.count;
    return is_valid;
}

static bool tokenize(cli_request *request, const char *text, size_t length)
{
    return use_tokens(request,
                      tandem_model_tokenize(request->model, text, length, 0,
                                            &request->prompt.tokens, &request->err) == TANDEM_OK);
}

/* From the chat request in request->json. */
static bool render(cli_request *request)
{
    if (request->options->raw)
        return refuse(request,
                      "\"messages\" need a chat template; leave out --raw, or give a \"prompt\"");
    if (cli_template_drops_tools(request->template, request->json))
        return refuse(request, "the chat template has no place for \"tools\"; leave them out, or "
                               "give --chat-template one that has");
    return use_tokens(request, cli_template_render(request->template, request->json,
                                                   &request->prompt, &request->err));
}

json_t *cli_message(const char *role, cli_text content)
{
    return json_pack("{ssss%}", "role", role, "content", content.data, content.size);
}

bool cli_request_from_messages(cli_request *request, json_t *messages)
{
    request->json = json_pack("{so}", "messages", json_copy(messages));
    if (!request->json)
        cli_out_of_memory();
    return render(request);
}

bool cli_is_raw(const cli_template *template, const cli_options *options)
{
    return options->raw || (!template->chat && template->absence.status == TANDEM_E_UNSUPPORTED);
}

json_t *cli_conversation_start(const cli_options *options)
{
    json_t *messages = options->system
                           ? json_pack("[{ssss}]", "role", "system", "content", options->system)
                           : json_array();
    if (!messages)
        cli_out_of_memory();
    return messages;
}

bool cli_request_from_prompt(cli_request *request, cli_text prompt)
{
    if (cli_is_raw(request->template, request->options))
        return tokenize(request, prompt.data, prompt.size);
    if (prompt.size == 0)
        return refuse(request, "the prompt is empty; give one with -p, or pipe it in");
    if (strlen(prompt.data) < prompt.size)
        return refuse(request, "the prompt holds a NUL byte; remove it, or use --raw");
    json_t *message = cli_message("user", prompt);
    if (!message && !tokenize(request, prompt.data, prompt.size))
        return false; /* it has said where the text is not UTF-8 */
    json_t *messages = cli_conversation_start(request->options);
    if (json_array_append_new(messages, message) != 0)
        cli_out_of_memory();
    bool is_valid = cli_request_from_messages(request, messages);
    json_decref(messages);
    return is_valid;
}

/* 16.0 counts: some writers have only one kind of number. */
static bool is_whole(const json_t *value, double min, double max)
{
    double number = json_number_value(value);
    return json_is_number(value) && number == floor(number) && number >= min && number <= max;
}

static bool is_plain_text(const json_t *value)
{
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

static bool read_prompt(cli_request *request, const json_t *prompt)
{
    if (json_is_string(prompt))
        return tokenize(request, json_string_value(prompt), json_string_length(prompt));
    size_t count = json_array_size(prompt);
    bool are_ids = json_is_array(prompt);
    request->params.prompt = request->ids = cli_calloc(count, sizeof(int32_t));
    request->params.prompt_len = count;
    for (size_t i = 0; are_ids && i < count; i++) {
        are_ids = is_whole(json_array_get(prompt, i), INT32_MIN, INT32_MAX);
        request->ids[i] = are_ids ? (int32_t)json_number_value(json_array_get(prompt, i)) : 0;
    }
    return are_ids || refuse(request, "\"prompt\" must be a string or a list of token ids");
}

static bool is_among(const char *key, const char *const *keys)
{
    while (*keys && strcmp(key, *keys) != 0)
        keys++;
    return *keys != NULL;
}

/* The library reads these. */
static bool is_for_template(const char *key)
{
    return is_among(key, (const char *const[]){"tools", "documents", "chat_template_kwargs",
                                               "add_generation_prompt", "reasoning_effort",
                                               "enable_thinking", NULL});
}

static bool read_messages(cli_request *request, json_t *messages)
{
    const char *role = json_string_value(json_object_get(json_array_get(messages, 0), "role"));
    const char *system = request->options->system;
    if (system && role && !is_among(role, (const char *const[]){"system", "developer", NULL}) &&
        json_array_insert_new(messages, 0,
                              json_pack("{ssss}", "role", "system", "content", system)))
        cli_out_of_memory();
    return render(request);
}

static bool read_stops(cli_request *request, const json_t *value)
{
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    request->params.stop = request->stops = cli_calloc(count, sizeof(char *));
    request->params.stop_count = count;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(value) ? json_array_get(value, i) : value;
        if (!is_plain_text(stop))
            return refuse(request, "\"stop\" must be a string or a list of strings");
        request->stops[i] = json_string_value(stop);
    }
    return true;
}

static bool read_biases(cli_request *request, json_t *map)
{
    request->params.logit_bias = request->biases =
        cli_calloc(json_object_size(map), sizeof(tandem_logit_bias));
    bool valid = json_is_object(map);
    const char *key;
    json_t *bias;
    json_object_foreach (map, key, bias) {
        char *end;
        long token = strtol(key, &end, 10);
        valid = valid && *key && !*end && token >= 0 && token <= INT32_MAX &&
                json_is_number(bias) && fabs(json_number_value(bias)) < FLT_MAX;
        if (valid)
            request->biases[request->params.logit_bias_count++] =
                (tandem_logit_bias){(int32_t)token, (float)json_number_value(bias)};
    }
    return valid || refuse(request, "\"logit_bias\" must map token ids to numbers");
}

static bool read_count(cli_request *request, const char *key, const json_t *value, double min,
                       uint32_t *out)
{
    if (!is_whole(value, min, UINT32_MAX))
        return refuse(request, "\"%s\" must be a whole number of at least %.0f", key, fmax(min, 0));
    *out = (uint32_t)fmax(json_number_value(value), 0);
    return true;
}

/* The library checks the range. In the API a zero asks for the default, so where that is not what
 * a zero means, it becomes the smallest number. */
static bool read_number(cli_request *request, const char *key, const json_t *value, float zero,
                        float *out)
{
    if (!json_is_number(value) || fabs(json_number_value(value)) > FLT_MAX)
        return refuse(request, "\"%s\" must be a number", key);
    *out = (float)json_number_value(value) == 0 ? zero : (float)json_number_value(value);
    return true;
}

/* Fields that label a request, or that have the one value that asks for nothing. */
static bool is_harmless(const char *key, const json_t *value)
{
    static const char *const labels[] = {"model",  "user",           "id", "custom_id", "metadata",
                                         "stream", "stream_options", NULL};
    return is_among(key, labels) ||
           ((strcmp(key, "n") == 0 || strcmp(key, "best_of") == 0) &&
            json_number_value(value) == 1) ||
           (strcmp(key, "tool_choice") == 0 && json_is_string(value) &&
            strcmp(json_string_value(value), "auto") == 0) ||
           (strcmp(key, "echo") == 0 && json_is_false(value));
}

static bool read_field(cli_request *request, const char *key, json_t *value)
{
    tandem_request_params *p = &request->params;
    const struct {
        const char *key;
        float zero, *field;
    } numbers[] = {
        {"temperature", 0, &p->temperature},
        {"top_p", FLT_MIN, &p->top_p},
        {"min_p", 0, &p->min_p},
        {"presence_penalty", 0, &p->presence_penalty},
        {"frequency_penalty", 0, &p->frequency_penalty},
        {"repetition_penalty", 0, &p->repetition_penalty},
    };
    if (strcmp(key, "repetition_penalty") == 0 && json_number_value(value) <= 0)
        return refuse(request, "\"repetition_penalty\" must be a number above 0; 1 is none");
    if ((strcmp(key, "n") == 0 || strcmp(key, "best_of") == 0) && !is_harmless(key, value))
        return refuse(request, "\"%s\" must be 1; for more replies, repeat the line", key);
    for (size_t i = 0; i < sizeof(numbers) / sizeof(numbers[0]); i++) {
        if (strcmp(key, numbers[i].key) == 0)
            return read_number(request, key, value, numbers[i].zero, numbers[i].field);
    }
    if (strcmp(key, "max_tokens") == 0 || strcmp(key, "max_completion_tokens") == 0)
        return read_count(request, key, value, 1, &p->max_tokens);
    if (strcmp(key, "top_k") == 0) /* other runtimes write -1 for "all" */
        return read_count(request, key, value, -1, &p->top_k);
    if (strcmp(key, "logprobs") == 0 && json_is_boolean(value)) {
        if (!json_is_number(json_object_get(request->json, "top_logprobs")))
            p->logprobs = json_is_true(value);
        return true;
    }
    if (strcmp(key, "logprobs") == 0 || strcmp(key, "top_logprobs") == 0)
        return read_count(request, key, value, 0, &p->logprobs);
    if (strcmp(key, "seed") == 0) {
        bool is_real = json_is_real(value) && is_whole(value, -0x1p53, 0x1p53);
        p->seed =
            (uint64_t)(is_real ? (json_int_t)json_real_value(value) : json_integer_value(value));
        return is_real || json_is_integer(value) || refuse(request, "\"seed\" must be an integer");
    }
    if (strcmp(key, "ignore_eos") == 0) {
        p->ignore_eos = json_is_true(value);
        return json_is_boolean(value) || refuse(request, "\"ignore_eos\" must be true or false");
    }
    if (strcmp(key, "stop") == 0)
        return read_stops(request, value);
    if (strcmp(key, "logit_bias") == 0)
        return read_biases(request, value);
    return is_harmless(key, value) ||
           refuse(request,
                  "the field \"%.100s\" is not supported; remove it, or check its spelling", key);
}

bool cli_request_from_line(cli_request *request, cli_text line)
{
    json_error_t fault;
    request->json =
        json_loadb(line.data, line.size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &fault);
    if (!request->json)
        return refuse(request, "bad JSON at column %d (%s); write one UTF-8 object on each line",
                      fault.column, fault.text);

    const char *key, *template_key = NULL;
    json_t *value, *prompt = NULL, *messages = NULL;
    json_object_foreach (request->json, key, value) {
        if (json_is_null(value))
            continue;
        if (strcmp(key, "prompt") == 0)
            prompt = value;
        else if (strcmp(key, "messages") == 0)
            messages = value;
        else if (is_for_template(key))
            template_key = key;
        else if (!read_field(request, key, value))
            return false;
    }
    if (prompt && template_key)
        return refuse(request, "\"%s\" goes with \"messages\", not with \"prompt\"", template_key);
    if (!prompt == !messages)
        return refuse(request, "a line must be an object with either \"prompt\" or \"messages\"");
    return prompt ? read_prompt(request, prompt) : read_messages(request, messages);
}
