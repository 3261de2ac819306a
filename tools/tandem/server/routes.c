#include "server/routes.h"

#include <stdlib.h>
#include <string.h>

#include "server/core/values.h"
#include "server/openai/lookups.h"
#include "server/openai/openai.h"
#include "server/page.h"

static void reply_json(srv_exchange *x, json_t *json)
{
    if (json)
        srv_write_json(&x->reply, json);
}

static bool has_loaded(srv_exchange *x)
{
    return x->server->state != SRV_LOADING ||
           srv_fail(&x->fault, 503, "loading", "the model is still loading");
}

static bool is_serving(srv_exchange *x)
{
    if (!has_loaded(x))
        return false;
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(x->server->served.engine, &stats);
    if (stats.failure)
        return srv_fail(&x->fault, 503, "engine_failed",
                        "a device has failed; the server must be restarted");
    return x->server->state == SRV_SERVING ||
           srv_fail(&x->fault, 503, "shutting_down", "the server is shutting down");
}

static void begin_reading(srv_exchange *x)
{
    while (sem_wait(&x->server->readers) != 0)
        continue;
}

static void end_reading(srv_exchange *x)
{
    free(x->body.data);
    x->body = (cli_text){0};
    srv_connection_hold(x->server->connections, x->connection, 0);
    sem_post(&x->server->readers);
}

static void generate(srv_exchange *x)
{
    begin_reading(x);
    x->generation = srv_generation_start(x->route->protocol, &x->server->served, x->server->relay,
                                         x->body, x->socket, &x->fault);
    end_reading(x);
    if (x->generation && !srv_generation_is_streamed(x->generation))
        srv_generation_finish(x->generation, &x->reply, &x->fault);
}

static void tokenize(srv_exchange *x)
{
    begin_reading(x);
    srv_tokenize(&x->server->served, x->body, &x->reply, &x->fault);
    end_reading(x);
}

static void detokenize(srv_exchange *x)
{
    begin_reading(x);
    reply_json(x, srv_detokenize(&x->server->served, x->body, &x->fault));
    end_reading(x);
}

static void models(srv_exchange *x)
{
    reply_json(x, srv_list_models(&x->server->served));
}

static void model(srv_exchange *x)
{
    reply_json(x, srv_get_model(&x->server->served, x->operand, &x->fault));
}

static void health(srv_exchange *x)
{
    if (is_serving(x))
        reply_json(x, srv_pack("{ss}", "status", "ok"));
}

static void metrics(srv_exchange *x)
{
    srv_server *s = x->server;
    if (!has_loaded(x))
        return;
    x->content_type = "text/plain; version=0.0.4; charset=utf-8";
    srv_metrics_write(&s->metrics, s->served.engine, srv_connections_open(s->connections),
                      &x->reply);
}

static void page(srv_exchange *x)
{
    x->content_type = "text/html; charset=utf-8";
    srv_page_write(&x->reply, &x->security_policy);
}

static const srv_route routes[] = {
    {"POST", "/v1/chat/completions", generate, .protocol = &srv_openai_chat},
    {"POST", "/v1/completions", generate, .protocol = &srv_openai_completions},
    {"GET", "/v1/models", models, .is_open = false},
    {"GET", "/v1/models/*", model, .is_open = false},
    {"POST", "/tokenize", tokenize, .is_open = false},
    {"POST", "/detokenize", detokenize, .is_open = false},
    {"GET", "/health", health, .is_open = true},
    {"GET", "/metrics", metrics, .is_open = true},
    {"GET", "/", page, .is_open = true},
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

void srv_route_answer(srv_exchange *exchange)
{
    if (exchange->route->is_open || is_serving(exchange))
        exchange->route->answer(exchange);
}

void srv_route_write_fault(srv_exchange *exchange)
{
    const srv_route *route = exchange->route;
    if (route && route->protocol)
        route->protocol->write_fault(&exchange->fault, false, &exchange->reply);
    else
        srv_openai_write_fault(&exchange->fault, false, &exchange->reply);
}
