#include "server/routes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/anthropic/anthropic.h"
#include "server/choose.h"
#include "server/core/body.h"
#include "server/core/values.h"
#include "server/log.h"
#include "server/openai/lookups.h"
#include "server/openai/openai.h"
#include "server/page.h"
#include "server/responses/responses.h"
#include "server/status.h"

static void reply_json(srv_exchange *x, json_t *json)
{
    if (json)
        srv_write_json(&x->reply, json);
}

bool srv_route_has_loaded(srv_exchange *exchange)
{
    return exchange->server->state != SRV_LOADING ||
           srv_fail(&exchange->fault, 503, "loading", "the server is still loading");
}

static bool is_serving(srv_exchange *x)
{
    srv_models *models = &x->server->models;
    if (!srv_route_has_loaded(x) ||
        (models->count == 1 && !srv_models_check_final(models, models->all, &x->fault)))
        return false;
    return x->server->state == SRV_SERVING || srv_fail_shutting_down(&x->fault);
}

void srv_exchange_drop_body(srv_exchange *exchange)
{
    srv_account_give(&exchange->client.account, 2 * exchange->body.size);
    free(exchange->body.data);
    exchange->body = (cli_text){0};
}

void srv_exchange_drop_model(srv_exchange *exchange)
{
    if (exchange->generation) {
        exchange->usage = srv_generation_usage(exchange->generation);
        exchange->has_usage = true;
    }
    srv_generation_destroy(exchange->generation);
    srv_passages_destroy(exchange->passages);
    if (exchange->holds_model)
        srv_models_release(&exchange->server->models, exchange->model);
    exchange->generation = NULL;
    exchange->passages = NULL;
    exchange->holds_model = false;
}

/* Has `read` parse the body, once it is this request's turn and if there is memory for that. */
static void parse_body(srv_exchange *x, void (*read)(srv_exchange *x))
{
    srv_account *account = &x->client.account;
    uint64_t bytes = srv_reading_bytes(x->body);
    while (sem_wait(&x->server->readers) != 0)
        continue;
    if (srv_account_take(account, bytes, &x->fault)) {
        read(x);
        srv_account_give(account, bytes);
    }
    sem_post(&x->server->readers);
}

/* The same, for the last time. */
static void read_body(srv_exchange *x, void (*read)(srv_exchange *x))
{
    parse_body(x, read);
    srv_exchange_drop_body(x);

    /* A reply that is ready stays until the client has read it. */
    if (!srv_account_take_for_reply(&x->client.account, 2 * x->reply.size, &x->fault)) {
        free(x->reply.data);
        x->reply = (cli_text){0};
    }
}

static void read_model_name(srv_exchange *x)
{
    json_t *body = srv_body_load(x->body, &x->fault);
    const json_t *name = json_object_get(body, "model");
    const char *text = json_string_value(name);
    if (name && !json_is_null(name) && !(text && srv_is(name, text)))
        srv_refuse(&x->fault, "model", "must be a string, without a NUL");
    else if (body)
        x->model = srv_choose_model(&x->server->models, text, x->route->task, &x->fault);
    json_decref(body);
}

/* With several, the body is parsed just for that: its tree must not wait for a load. */
static bool choose_model(srv_exchange *x)
{
    srv_models *models = &x->server->models;
    if (models->count > 1 && strcmp(x->route->methods, "POST") == 0)
        parse_body(x, read_model_name);
    else
        x->model = srv_choose_model(models, x->query_model, x->route->task, &x->fault);
    return x->model && srv_models_check_final(models, x->model, &x->fault);
}

static bool hold_model(srv_exchange *x)
{
    x->holds_model = choose_model(x) && srv_check_task(x->model, x->route->task, &x->fault) &&
                     srv_models_hold(&x->server->models, x->model, &x->client, &x->fault);
    return x->holds_model;
}

static void start_generation(srv_exchange *x)
{
    x->generation = srv_generation_start(x->route->protocol, &x->model->served, x->model->relay,
                                         x->body, &x->client, &x->fault);
}

static void generate(srv_exchange *x)
{
    if (!hold_model(x))
        return;
    read_body(x, start_generation);
    if (x->generation && srv_generation_is_streamed(x->generation))
        return;
    if (x->generation)
        srv_generation_finish(x->generation, &x->reply, &x->fault);
    srv_exchange_drop_model(x);
}

static void read_passages(srv_exchange *x)
{
    x->passages = srv_passages_read(&x->model->served, &x->client, x->body, &x->fault);
}

static void embed(srv_exchange *x)
{
    if (!hold_model(x))
        return;
    read_body(x, read_passages);
    if (x->passages) {
        x->usage.prompt = (json_int_t)srv_passages_answer(
            x->passages, &x->server->models.is_stopped, &x->reply, &x->fault);
        x->has_usage = true;
    }
    srv_exchange_drop_model(x);
}

static void write_count(srv_exchange *x)
{
    const srv_protocol *protocol = x->route->protocol;
    size_t count = srv_protocol_count(protocol, &x->model->served, &x->client, x->body, &x->fault);
    if (!x->fault.status)
        reply_json(x, srv_pack("{ss*sI}", "object",
                               protocol == &srv_responses ? "response.input_tokens" : NULL,
                               "input_tokens", (json_int_t)count));
}

static void count_tokens(srv_exchange *x)
{
    if (choose_model(x) && srv_check_task(x->model, x->route->task, &x->fault))
        read_body(x, write_count);
}

static void write_stored(srv_exchange *x)
{
    if (x->is_deletion)
        srv_responses_delete(&x->client, x->operand, &x->reply, &x->fault);
    else
        srv_responses_get(&x->client, x->operand, &x->reply, &x->fault);
}

static void stored_response(srv_exchange *x)
{
    read_body(x, write_stored);
}

static void write_tokens(srv_exchange *x)
{
    srv_tokenize(&x->model->served, &x->client.ignored_fields, x->body, &x->reply, &x->fault);
}

static void tokenize(srv_exchange *x)
{
    if (choose_model(x))
        read_body(x, write_tokens);
}

static void write_text(srv_exchange *x)
{
    reply_json(x, srv_detokenize(&x->model->served, &x->client.ignored_fields, x->body, &x->fault));
}

static void detokenize(srv_exchange *x)
{
    if (choose_model(x))
        read_body(x, write_text);
}

static void tokenizer_info(srv_exchange *x)
{
    if (choose_model(x))
        reply_json(x, srv_tokenizer_info(&x->model->served));
}

static void list_models(srv_exchange *x)
{
    reply_json(x, srv_list_models(&x->server->models));
}

static void get_model(srv_exchange *x)
{
    reply_json(x, srv_get_model(&x->server->models, x->operand, &x->fault));
}

static void health(srv_exchange *x)
{
    if (is_serving(x))
        reply_json(x, srv_health(&x->server->models, x->query_model, x->is_trusted, &x->fault));
}

static void metrics(srv_exchange *x)
{
    if (!srv_route_has_loaded(x))
        return;
    x->content_type = "text/plain; version=0.0.4; charset=utf-8";
    srv_write_metrics(x->server, &x->reply);
}

static void page(srv_exchange *x)
{
    x->content_type = "text/html; charset=utf-8";
    srv_page_write(&x->reply, &x->security_policy);
}

static void page_library(srv_exchange *x)
{
    if (srv_page_open_library(x->operand, &x->file, &x->fault))
        x->content_type = "text/javascript; charset=utf-8";
}

static const srv_route routes[] = {
    {"POST", "/v1/chat/completions", generate, .protocol = &srv_openai_chat},
    {"POST", "/v1/completions", generate, .protocol = &srv_openai_completions},
    {"POST", "/v1/responses", generate, .protocol = &srv_responses},
    {"POST", "/v1/responses/input_tokens", count_tokens, .protocol = &srv_responses},
    {"GET, DELETE", "/v1/responses/*", stored_response, .is_open = false},
    {"POST", "/v1/messages", generate, .protocol = &srv_anthropic},
    {"POST", "/v1/messages/count_tokens", count_tokens, .protocol = &srv_anthropic},
    {"POST", "/v1/embeddings", embed, .task = TANDEM_TASK_EMBED},
    {"POST", "/v1/rerank", embed, .task = TANDEM_TASK_RERANK},
    {"GET", "/v1/models", list_models, .is_open = false},
    {"GET", "/v1/models/*", get_model, .is_open = false},
    {"POST", "/tokenize", tokenize, .is_open = false},
    {"POST", "/detokenize", detokenize, .is_open = false},
    {"GET", "/tokenizer_info", tokenizer_info, .is_open = false},
    {"GET", "/health", health, .is_open = true, .tells_nothing = true},
    {"GET", "/metrics", metrics, .is_open = true},
    {"GET", "/", page, .is_open = true, .tells_nothing = true},
    {"GET", "/page/*", page_library, .is_open = true, .tells_nothing = true},
};

const srv_route *srv_route_find(const char *path, const char **operand)
{
    for (size_t i = 0; i < sizeof(routes) / sizeof(routes[0]); i++) {
        size_t length = strcspn(routes[i].path, "*");
        if (strncmp(path, routes[i].path, length) == 0 &&
            (routes[i].path[length] || !path[length])) {
            *operand = path + length;
            return &routes[i];
        }
    }
    return NULL;
}

static bool is_route(const char *path)
{
    const char *operand;
    return srv_route_find(path, &operand) != NULL;
}

/* The usual slips in a base URL are named only where mending one would give a route. */
bool srv_route_refuse(const char *path, srv_fault *fault)
{
    char with_v1[64];
    snprintf(with_v1, sizeof(with_v1), "/v1%.59s", path);
    if (is_route(with_v1))
        return srv_fail(fault, 404, "unknown_url",
                        "there is no such route; a client's base URL must end in /v1");
    if (strncmp(path, "/v1/", 4) == 0 && is_route(path + 3))
        return srv_fail(fault, 404, "unknown_url",
                        "there is no such route; the path has /v1 once too often");

    cli_text known = {0};
    for (size_t i = 0; i < sizeof(routes) / sizeof(routes[0]); i++)
        srv_print(&known, "%s%s", i ? ", " : "", routes[i].path);
    srv_fail(fault, 404, "unknown_url", "there is no such route; this server has %s", known.data);
    free(known.data);
    return false;
}

void srv_route_answer(srv_exchange *exchange)
{
    if (!exchange->route->is_open) {
        if (!is_serving(exchange))
            return;
        exchange->client.store = exchange->server->store;
    }
    exchange->route->answer(exchange);
    srv_log_once("a request has a field that is ignored", &exchange->client.ignored_fields);
    srv_log_once("a request has a tool that is left out", &exchange->client.omitted_tools);
}

void srv_route_write_fault(srv_exchange *exchange)
{
    const srv_route *route = exchange->route;
    if (route && route->protocol)
        route->protocol->write_fault(NULL, &exchange->fault, &exchange->reply);
    else
        reply_json(exchange, srv_fault_json(&exchange->fault));
}
