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

cli_request cli_request_start(const tandem_model *model, const cli_options *options)
{
    cli_request request = {.params = options->request, .model = model, .options = options};
    if (!options->has_seed && getentropy(&request.params.seed, sizeof(request.params.seed)) != 0)
        request.params.seed = (uintptr_t)&request;
    return request;
}

void cli_request_free(cli_request *request)
{
    json_decref(request->json);
    tandem_tokens_free(&request->tokens);
    free(request->ids);
    free(request->stops);
    free(request->biases);
}

static bool use_tokens(cli_request *request, tandem_status status)
{
    request->params.prompt = request->tokens.ids;
    request->params.prompt_len = request->tokens.count;
    return status == TANDEM_OK;
}

static bool tokenize(cli_request *request, const char *text, size_t length)
{
    return use_tokens(request, tandem_model_tokenize(request->model, text, length, 0,
                                                     &request->tokens, &request->err));
}

static bool tokenize_chat(cli_request *request, const tandem_message *messages, size_t count)
{
    return use_tokens(request,
                      tandem_model_tokenize_chat(request->model, request->options->chat_template,
                                                 messages, count, &request->tokens, &request->err));
}

bool cli_request_from_prompt(cli_request *request, cli_text prompt)
{
    const cli_options *options = request->options;
    if (options->raw ||
        (!options->chat_template && !tandem_model_has_chat_template(request->model)))
        return tokenize(request, prompt.data, prompt.size);
    if (prompt.size == 0)
        return refuse(request, "the prompt is empty; give one with -p, or pipe it in");
    if (strlen(prompt.data) < prompt.size)
        return refuse(request, "the prompt holds a NUL byte; remove it, or use --raw");
    return tokenize_chat(request, &(tandem_message){"user", prompt.data}, 1);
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

/* A string, or a list of text parts, which the message then holds joined. NULL if it is neither. */
static const char *message_content(json_t *message)
{
    const json_t *content = json_object_get(message, "content");
    if (!json_is_array(content))
        return is_plain_text(content) ? json_string_value(content) : NULL;
    cli_text joined = {0};
    cli_text_append(&joined, "", 0);
    bool is_text = true;
    for (size_t i = 0; is_text && i < json_array_size(content); i++) {
        const json_t *text = json_object_get(json_array_get(content, i), "text");
        is_text = is_plain_text(text);
        if (is_text)
            cli_text_append(&joined, json_string_value(text), json_string_length(text));
    }
    if (json_object_set_new(message, "content", json_string(joined.data)) != 0)
        cli_out_of_memory();
    free(joined.data);
    return is_text ? json_string_value(json_object_get(message, "content")) : NULL;
}

static bool read_messages(cli_request *request, const json_t *list)
{
    if (request->options->raw)
        return refuse(request,
                      "\"messages\" need a chat template; leave out --raw, or give a \"prompt\"");
    if (!json_is_array(list))
        return refuse(request, "\"messages\" must be a list");
    size_t count = json_array_size(list);
    tandem_message *messages = cli_calloc(count, sizeof(*messages));
    bool valid = true;
    for (size_t i = 0; valid && i < count; i++) {
        json_t *message = json_array_get(list, i);
        messages[i] = (tandem_message){json_string_value(json_object_get(message, "role")),
                                       message_content(message)};
        if (!messages[i].role || !messages[i].content)
            valid = refuse(request,
                           "message %zu must have a \"role\" and a text as its \"content\"", i);
        else if (json_array_size(json_object_get(message, "tool_calls")))
            valid = refuse(
                request,
                "message %zu has \"tool_calls\", which are not supported; put them in its text", i);
    }
    valid = valid && tokenize_chat(request, messages, count);
    free(messages);
    return valid;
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
    static const char *const labels[] = {"model",  "user",          "id", "custom_id", "metadata",
                                         "stream", "stream_options"};
    for (size_t i = 0; i < sizeof(labels) / sizeof(labels[0]); i++) {
        if (strcmp(key, labels[i]) == 0)
            return true;
    }
    return ((strcmp(key, "n") == 0 || strcmp(key, "best_of") == 0) &&
            json_number_value(value) == 1) ||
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

    const json_t *prompt = NULL, *messages = NULL;
    const char *key;
    json_t *value;
    json_object_foreach (request->json, key, value) {
        if (json_is_null(value))
            continue;
        if (strcmp(key, "prompt") == 0)
            prompt = value;
        else if (strcmp(key, "messages") == 0)
            messages = value;
        else if (!read_field(request, key, value))
            return false;
    }
    if (!prompt == !messages)
        return refuse(request, "a line must be an object with either \"prompt\" or \"messages\"");
    return prompt ? read_prompt(request, prompt) : read_messages(request, messages);
}
