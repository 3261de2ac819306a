/* `tandem serve`: listen, load, serve, drain. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/model.h"
#include "common/result.h"
#include "common/signals.h"
#include "common/stats.h"
#include "server/core/clock.h"
#include "server/gate.h"
#include "server/limits.h"
#include "server/listen.h"
#include "server/log.h"
#include "server/serve_flags.h"

#define TICK_MS 100
#define CLOSING_SOCKETS 1024 /* those that have been shut down stay open for a moment */

static bool is_still_wanted(void *user, double loaded)
{
    (void)user, (void)loaded;
    return !cli_take_interrupt() && !cli_must_quit();
}

/* A signal leaves it done, but with no engine. */
static int load(srv_served *s, const srv_options *o)
{
    tandem_error err;
    s->model = cli_model_open(o->model);
    if (!s->model ||
        !cli_template_open(&s->template, s->model, o->engine.chat_template, o->template_variables))
        return CLI_FAILED;
    if (!s->template.chat)
        fprintf(stderr, "tandem: warning: only /v1/completions will generate: %s\n",
                s->template.absence.message);
    if (srv_served_describe(s, &err))
        return cli_fail(CLI_FAILED, "%s", err.message);
    tandem_engine_params params = o->engine.params;
    uint64_t own_budget = srv_own_budget(params.host_memory_bytes);
    params.host_memory_bytes -= own_budget;
    params.progress = is_still_wanted;
    cli_catch_signals(true);
    tandem_status status = tandem_engine_create(s->model, &params, &s->engine, &err);
    if (status == TANDEM_E_NO_MEMORY && own_budget)
        return cli_fail(CLI_FAILED,
                        "%s (a server keeps a further %.0f MiB of the budget for its requests)",
                        err.message, (double)own_budget / (1 << 20));
    return status && status != TANDEM_E_CANCELLED ? cli_fail_engine(&err) : CLI_DONE;
}

/* Gives whether the engine has failed, and says so once. */
static bool tick(srv_server *server, bool had_failed)
{
    srv_relay_pump(server->relay, TICK_MS);
    srv_connections_sweep(server->connections);
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(server->served.engine, &stats);
    if (stats.failure && !had_failed)
        srv_log("a device has failed; every request fails until the server is restarted");
    return stats.failure != TANDEM_OK;
}

/* A quarter of the sockets is left to the overflow. */
static void set_limits(srv_server *server, const srv_options *o, unsigned sockets)
{
    srv_limits limits = srv_find_limits(srv_own_budget(o->engine.params.host_memory_bytes));
    if (limits.threads > sockets - sockets / 4)
        limits.threads = sockets - sockets / 4;
    if (limits.threads < o->max_connections)
        srv_log("the memory and the open files allow %zu connections at once", limits.threads);
    srv_connections_limit_threads(server->connections, limits.threads);
    server->ledger = srv_ledger_create(limits.ledger_bytes, server->served.engine);
    if (limits.store_bytes > o->store_bytes)
        limits.store_bytes = o->store_bytes;
    if (limits.store_bytes)
        server->store = srv_store_create(limits.store_bytes, server->access.key_count);
    for (unsigned i = 0; i < limits.readers; i++)
        sem_post(&server->readers);
}

static int serve(srv_server *server, const srv_options *o, const char *url)
{
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(server->served.engine, &stats);
    server->served.context = stats.context_tokens;
    server->relay = srv_relay_create(server->served.engine, o->max_queue, &server->metrics);
    server->state = SRV_SERVING;
    srv_log("serving %s on %s at %s/v1", server->served.name, stats.device, url);

    bool has_failed = false;
    while (!cli_take_interrupt() && !cli_must_quit())
        has_failed = tick(server, has_failed);

    server->state = SRV_DRAINING;
    srv_log("finishing %zu requests; Ctrl-C cancels them",
            srv_connections_served(server->connections));
    double end = srv_seconds() + o->drain_seconds;
    while (srv_connections_served(server->connections) && srv_seconds() < end &&
           !cli_take_interrupt())
        has_failed = tick(server, has_failed);

    /* Clients get a moment to read why. The events must flow until the last request has ended. */
    srv_relay_stop(server->relay);
    end = srv_seconds() + 1;
    while (srv_relay_is_open(server->relay) ||
           (srv_connections_served(server->connections) && srv_seconds() < end))
        srv_relay_pump(server->relay, TICK_MS);
    return has_failed ? CLI_FAILED : CLI_DONE;
}

static int listen_and_serve(srv_server *server, const srv_options *o)
{
    unsigned sockets =
        srv_allow_sockets((o->max_connections + SRV_SPARE_CONNECTIONS) / 3 * 4 + CLOSING_SOCKETS);
    srv_listener listener;
    if (!srv_listen(o->host, o->port, &listener))
        return CLI_FAILED;
    server->access.is_loopback = listener.is_loopback;
    srv_gate *gate = srv_gate_open(server, listener.socket, sockets);
    if (!gate)
        return CLI_FAILED;
    fprintf(stderr, "tandem: listening at %s\n", listener.url);
    if (!listener.is_loopback && server->access.keys.size == 0)
        cli_log(NULL, TANDEM_LOG_WARNING,
                "anyone who can reach this address can use the model; see --api-key");
    int status = load(&server->served, o);
    if (server->served.engine) {
        set_limits(server, o, sockets);
        status = serve(server, o, listener.url);
    }
    srv_gate_close(gate);
    return status;
}

static int run(srv_server *server, const srv_options *o)
{
    if (cli_is_same_file(o->stats, o->api_key_file))
        return cli_fail(CLI_USAGE, "--stats would overwrite the keys; name another file");
    FILE *stats = o->stats ? cli_stats_open(o->stats, o->engine.params.trace_path) : NULL;
    if (o->stats && !stats)
        return CLI_FAILED;
    signal(SIGPIPE, SIG_IGN); /* the log's reader may leave */
    int status = listen_and_serve(server, o);
    if (stats && server->served.engine)
        return cli_stats_write(stats, o->stats, server->served.engine) ? status : CLI_FAILED;
    if (stats && stats != stdout)
        fclose(stats);
    return status;
}

static int serve_main(int argc, char **argv)
{
    srv_options o;
    int status = CLI_USAGE;
    if (!srv_parse_flags(argc, argv, &o, &status))
        return status;
    json_t *name = o.name ? cli_json_text(o.name) : srv_served_name(o.model);
    srv_server server = {
        .served = {.name = json_string_value(name), .created = time(NULL)},
        .connections = srv_connections_create(o.max_connections, o.idle_seconds),
        .access = {.origins = o.origins, .hosts = o.hosts},
        .max_body_bytes = o.max_body_bytes,
        .is_quiet = o.is_quiet,
    };
    sem_init(&server.readers, 0, 0);
    srv_tune_allocator(srv_own_budget(o.engine.params.host_memory_bytes));
    status = srv_access_read_keys(&server.access, o.api_key, o.api_key_file) ? run(&server, &o)
                                                                             : CLI_FAILED;

    srv_store_destroy(server.store);
    srv_ledger_destroy(server.ledger);
    srv_relay_destroy(server.relay);
    tandem_engine_destroy(server.served.engine);
    cli_template_close(&server.served.template);
    tandem_model_close(server.served.model);
    srv_connections_destroy(server.connections);
    srv_access_free(&server.access);
    sem_destroy(&server.readers);
    json_decref(name);
    return status;
}

const cli_command cli_serve_command = {
    .name = "serve",
    .operands = "MODEL",
    .summary = "Serve OpenAI's and Anthropic's APIs over HTTP",
    .details =
        "Give a client the base URL http://127.0.0.1:8080/v1, or open http://127.0.0.1:8080\n"
        "to chat. SIGTERM or Ctrl-C lets replies end, and then exits.\n"
        "\n"
        "Examples:\n"
        "  tandem serve model.gguf\n"
        "  tandem serve model.gguf --host 0.0.0.0 --api-key-file keys.txt --device-memory 6G\n",
    .main = serve_main,
};
