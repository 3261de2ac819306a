/* The responses of OpenAI's routes: choices in an envelope, whole or as a stream of chunks. */
#include "server/openai/openai.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/cli.h"
#include "server/core/values.h"
#include "server/openai/choice.h"

/* A response that is not streamed holds all its log-probabilities as a tree of JSON. */
#define MAX_HELD_LOGPROBS 250000U

typedef struct writer {
    const srv_request *request;
    srv_openai_options options;
    const char *model;
    char id[40];
    json_int_t created;

    srv_choice *choices; /* one for each reply */
    size_t choice_count, held_logprobs;
} writer;

static void *open_writer(bool is_chat, const srv_served *served, srv_client *client, cli_text body,
                         srv_request *request, srv_fault *fault)
{
    srv_openai_options options = {.is_chat = is_chat};
    json_int_t created = time(NULL);
    if (!srv_openai_read(served, client, body, request, &options, fault))
        return NULL;

    writer *w = cli_calloc(1, sizeof(*w));
    *w =
        (writer){.request = request, .options = options, .model = served->name, .created = created};
    snprintf(w->id, sizeof(w->id), "%s-%016" PRIx64, is_chat ? "chatcmpl" : "cmpl", cli_random());
    w->choice_count = request->prompt_count * request->replies_per_prompt;
    w->choices = cli_calloc(w->choice_count, sizeof(srv_choice));
    for (size_t i = 0; i < w->choice_count; i++)
        w->choices[i] = (srv_choice){
            .request = request,
            .options = &w->options,
            .index = i,
            .logprobs = {.options = &w->options, .model = served->model},
        };
    return w;
}

static void *open_chat(const srv_served *served, srv_client *client, cli_text body,
                       srv_request *request, srv_fault *fault)
{
    return open_writer(true, served, client, body, request, fault);
}

static void *open_completion(const srv_served *served, srv_client *client, cli_text body,
                             srv_request *request, srv_fault *fault)
{
    return open_writer(false, served, client, body, request, fault);
}

static void close_writer(void *state)
{
    writer *w = state;
    for (size_t i = 0; i < w->choice_count; i++)
        srv_choice_free(&w->choices[i]);
    free(w->choices);
    free(w);
}

static json_t *usage_json(srv_usage u)
{
    return srv_pack("{sIsIsIs{sI}s{sI}}", "prompt_tokens", u.prompt, "completion_tokens",
                    u.generated, "total_tokens", u.prompt + u.generated, "prompt_tokens_details",
                    "cached_tokens", u.cached_prompt, "completion_tokens_details",
                    "reasoning_tokens", u.reasoning);
}

/* Without `usage`, that key is left out. */
static json_t *envelope(const writer *w, json_t *choices, json_t *usage)
{
    const char *kind = "text_completion";
    if (w->options.is_chat)
        kind = w->request->is_streamed ? "chat.completion.chunk" : "chat.completion";
    return srv_pack("{sssssIsssoso*}", "id", w->id, "object", kind, "created", w->created, "model",
                    w->model, "choices", choices, "usage", usage);
}

static void write_data(cli_text *out, json_t *data)
{
    cli_text_append(out, "data: ", 6);
    srv_write_json(out, data);
    cli_text_append(out, "\n\n", 2);
}

static void stream_event(writer *w, const srv_event *event, cli_text *out)
{
    if (event->kind == SRV_EVENT_USAGE) {
        if (w->options.wants_usage)
            write_data(out, envelope(w, srv_pack("[]"), usage_json(event->usage)));
        srv_print(out, "data: [DONE]\n\n");
        return;
    }
    srv_choice *choice = &w->choices[event->reply];
    srv_choice_add(choice, event);
    json_t *chunk = srv_choice_chunk(choice, event);
    if (!chunk)
        return;
    json_t *usage = w->options.wants_usage && w->options.is_chat ? json_null() : NULL;
    if (w->options.wants_running_usage)
        usage = usage_json(event->usage);
    write_data(out, envelope(w, srv_pack("[o]", chunk), usage));
}

/* The highest mean log-probability first, and else by index. */
static int by_mean_logprob(const void *a, const void *b)
{
    const srv_choice *x = a, *y = b;
    double lead = x->logprob_sum * (double)y->tokens - y->logprob_sum * (double)x->tokens;
    if (lead != 0)
        return lead > 0 ? -1 : 1;
    return x->index < y->index ? -1 : 1;
}

static json_t *best_choices(writer *w)
{
    uint32_t best_of = w->request->replies_per_prompt;
    json_t *list = srv_pack("[]");
    for (size_t first = 0; first < w->choice_count; first += best_of) {
        srv_choice *choices = &w->choices[first];
        if (best_of > w->options.n)
            qsort(choices, best_of, sizeof(*choices), by_mean_logprob);
        for (size_t i = 0; i < w->options.n; i++) {
            choices[i].index = json_array_size(list);
            srv_append(list, srv_choice_whole(&choices[i]));
        }
    }
    return list;
}

static void gather_event(writer *w, const srv_event *event, cli_text *out, srv_fault *fault)
{
    if (event->kind == SRV_EVENT_USAGE) {
        srv_write_json(out, envelope(w, best_choices(w), usage_json(event->usage)));
        return;
    }
    if (w->options.has_logprobs && event->token) {
        size_t scored = event->kind == SRV_EVENT_START ? event->token->prompt_logprob_count : 1;
        w->held_logprobs += scored * (1 + w->options.top_logprobs);
    }
    if (w->held_logprobs > MAX_HELD_LOGPROBS)
        srv_refuse(fault, "logprobs", "came to over %u items; ask for fewer, or for a stream",
                   MAX_HELD_LOGPROBS);
    else
        srv_choice_add(&w->choices[event->reply], event);
}

static void write_event(void *state, const srv_event *event, cli_text *out, srv_fault *fault)
{
    writer *w = state;
    if (w->request->is_streamed)
        stream_event(w, event, out);
    else
        gather_event(w, event, out, fault);
}

static void write_wait(void *state, cli_text *out)
{
    (void)state;
    srv_print(out, ":\n\n");
}

static void write_fault(void *state, const srv_fault *fault, cli_text *out)
{
    if (state)
        write_data(out, srv_fault_json(fault));
    else
        srv_write_json(out, srv_fault_json(fault));
}

const srv_protocol srv_openai_chat = {
    .open = open_chat,
    .write = write_event,
    .write_wait = write_wait,
    .write_fault = write_fault,
    .close = close_writer,
};

const srv_protocol srv_openai_completions = {
    .open = open_completion,
    .write = write_event,
    .write_wait = write_wait,
    .write_fault = write_fault,
    .close = close_writer,
};
