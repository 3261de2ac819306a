/* `tandem serve`: listen, load, serve, drain. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/signals.h"
#include "common/stats.h"
#include "server/core/clock.h"
#include "server/core/values.h"
#include "server/gate.h"
#include "server/limits.h"
#include "server/listen.h"
#include "server/log.h"
#include "server/startup.h"
#include "server/status.h"

#define TICK_MS 100
#define CLOSING_SOCKETS 1024 /* those that have been shut down stay open for a moment */

static void tick(srv_server *server)
{
    poll(NULL, 0, TICK_MS);
    srv_connections_sweep(server->connections);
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
    server->ledger =
        srv_ledger_create(limits.ledger_bytes, srv_models_grammar_bytes, &server->models);
    if (limits.store_bytes > o->store_bytes)
        limits.store_bytes = o->store_bytes;
    if (limits.store_bytes)
        server->store = srv_store_create(limits.store_bytes, server->access.key_count);
    for (unsigned i = 0; i < limits.readers; i++)
        sem_post(&server->readers);
}

static void announce(srv_models *models, const char *url)
{
    if (models->count == 1) {
        srv_log("serving %s on %s at %s/v1", models->all->served.name,
                srv_models_stats(models, models->all).device, url);
        return;
    }
    cli_text names = {0};
    for (srv_model *model = models->all; model < models->all + models->count; model++) {
        if (srv_models_check(models, model, &(srv_fault){0}))
            srv_print(&names, "%s%s", names.size ? ", " : "", model->served.name);
    }
    srv_log("serving %.800s at %s/v1; each loads on its first request", names.data, url);
    free(names.data);
}

static void serve(srv_server *server, const srv_options *o, const char *url)
{
    server->state = SRV_SERVING;
    announce(&server->models, url);
    while (!cli_take_interrupt() && !cli_must_quit())
        tick(server);

    server->state = SRV_DRAINING;
    srv_log("finishing %zu requests; Ctrl-C cancels them",
            srv_connections_served(server->connections));
    double end = srv_seconds() + o->drain_seconds;
    while (srv_connections_served(server->connections) && srv_seconds() < end &&
           !cli_take_interrupt())
        tick(server);

    /* Clients get a moment to read why. */
    srv_models_stop(&server->models);
    end = srv_seconds() + 1;
    while (srv_models_are_busy(&server->models) ||
           (srv_connections_served(server->connections) && srv_seconds() < end))
        poll(NULL, 0, TICK_MS);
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
    int status;
    if (srv_prepare_models(&server->models, o, &status)) {
        set_limits(server, o, sockets);
        serve(server, o, listener.url);
        status = server->models.has_lost_device ? CLI_FAILED : CLI_DONE;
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
    if (stats && server->state != SRV_LOADING)
        return cli_stats_save(stats, o->stats, srv_final_stats(&server->models)) ? status
                                                                                 : CLI_FAILED;
    if (stats && stats != stdout)
        fclose(stats);
    return status;
}

static int run_with(const srv_options *o)
{
    srv_server server = {
        .connections = srv_connections_create(o->max_connections, o->idle_seconds),
        .access = {.origins = o->origins, .hosts = o->hosts},
        .max_body_bytes = o->max_body_bytes,
        .is_quiet = o->is_quiet,
    };
    sem_init(&server.readers, 0, 0);
    srv_tune_allocator(srv_own_budget(o->engine.params.host_memory_bytes));
    srv_models_init(&server.models, o->model_count, o->max_queue, o->unload_seconds);
    int status = CLI_USAGE;
    if (srv_name_models(&server.models, o))
        status = srv_access_read_keys(&server.access, o->api_key, o->api_key_file) ? run(&server, o)
                                                                                   : CLI_FAILED;

    srv_store_destroy(server.store);
    srv_ledger_destroy(server.ledger);
    srv_models_destroy(&server.models);
    srv_connections_destroy(server.connections);
    srv_access_free(&server.access);
    sem_destroy(&server.readers);
    return status;
}

static int serve_main(int argc, char **argv)
{
    srv_options o;
    int status = CLI_USAGE;
    if (srv_parse_flags(argc, argv, &o, &status))
        status = run_with(&o);
    srv_options_free(&o);
    return status;
}

const cli_command cli_serve_command = {
    .name = "serve",
    .operands = "MODEL...",
    .summary = "Serve OpenAI's and Anthropic's APIs over HTTP",
    .details =
        "Give a client the base URL http://127.0.0.1:8080/v1, or open http://127.0.0.1:8080\n"
        "to chat. SIGTERM or Ctrl-C lets replies end, and then exits.\n"
        "Several models share the budgets, and a request's `model` chooses among them.\n"
        "\n"
        "Examples:\n"
        "  tandem serve model.gguf\n"
        "  tandem serve model.gguf --host 0.0.0.0 --api-key-file keys.txt --device-memory 6G\n"
        "  tandem serve chat.gguf embedder reranker --idle-unload 10m\n",
    .main = serve_main,
};
