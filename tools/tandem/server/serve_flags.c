#include "server/serve_flags.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/chat_template.h"
#include "common/cli.h"
#include "server/core/values.h"

/* As a browser sends it: in lower case, and with no path. */
static const char *store_origin(const cli_flag *flag, const char *value, void *field,
                                char wanted[96])
{
    (void)flag;
    const char *name = strstr(value, "://");
    size_t length = name ? (size_t)(name + 3 - value) + strcspn(name + 3, "/ *,\n") : 1;
    bool is_origin = name && name > value && name + 3 < value + length &&
                     (!value[length] || strcmp(value + length, "/") == 0);
    if (!is_origin && strcmp(value, "*") != 0)
        return strncpy(wanted, "an origin such as https://example.org:8443, or *", 96);
    for (size_t i = 0; i < length; i++)
        srv_print(field, "%c", tolower((unsigned char)value[i]));
    srv_print(field, "\n");
    return NULL;
}

static const char *store_host(const cli_flag *flag, const char *value, void *field, char wanted[96])
{
    (void)flag;
    if (!*value || (strpbrk(value, ":/ *,\n") && strcmp(value, "*") != 0))
        return strncpy(wanted, "a name such as llm.example.org, without a port, or *", 96);
    for (const char *c = value; *c; c++)
        srv_print(field, "%c", tolower((unsigned char)*c));
    srv_print(field, "\n");
    return NULL;
}

static const char *store_room(const cli_flag *flag, const char *value, void *field, char wanted[96])
{
    if (strcmp(value, "none") != 0)
        return cli_store_size(flag, value, field, wanted) ? "a size such as 64M, or none" : NULL;
    *(uint64_t *)field = 0;
    return NULL;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it is a cli_store_fn */
static const char *store_name(const cli_flag *flag, const char *value, void *field, char wanted[96])
{
    (void)flag, (void)wanted;
    cli_text_append(field, (const char *)&value, sizeof(value));
    return NULL;
}

#define AT(field) offsetof(srv_options, field)

/* clang-format off */
static const cli_flag flags[] = {
    {"--host", "ADDRESS", cli_store_text, AT(host), 0, 0, "where to listen (127.0.0.1)"},
    {"--port", "N", cli_store_u32, AT(port), 0, 65535, "0 takes any that is free (8080)"},
    {"--name", "NAME", store_name, AT(names), 0, 0,
     "a model's name; give one for each MODEL, in order (from MODEL)"},
    {"--idle-unload", "TIME", cli_store_seconds, AT(unload_seconds), 0, 0,
     "free a model that has had no request for that long (never)"},
    {"--quiet", NULL, cli_store_switch, AT(is_quiet), 0, 0, "log no requests"},
    {"--stats", "FILE", cli_store_text, AT(stats), 0, 0, "write statistics as JSON at the end"},

    CLI_HEADING("Access"),
    {"--api-key", "KEY", cli_store_text, AT(api_key), 0, 0,
     "require this key ($TANDEM_API_KEY, or none)"},
    {"--api-key-file", "FILE", cli_store_text, AT(api_key_file), 0, 0,
     "require one of these, one to a line; # starts a comment"},
    {"--allow-origin", "ORIGIN", store_origin, AT(origins), 0, 0,
     "let web pages of this origin call; may be repeated (none)"},
    {"--allow-host", "NAME", store_host, AT(hosts), 0, 0,
     "a proxy's name for a server on loopback; may be repeated (none)"},

    CLI_HEADING("Limits"),
    {"--max-body", "SIZE", cli_store_size, AT(max_body_bytes), 0, 0, "of a request (8M)"},
    {"--response-store", "SIZE", store_room, AT(store_bytes), 0, 0,
     "memory for previous_response_id; none keeps nothing (256M)"},
    {"--max-connections", "N", cli_store_u32, AT(max_connections), 1, 16384,
     "that are served at once (1024)"},
    {"--max-queue", "N", cli_store_u32, AT(max_queue), 1, CLI_MANY,
     "requests that may wait for the engine (512)"},
    {"--idle-timeout", "TIME", cli_store_seconds, AT(idle_seconds), 0, 0,
     "for a client to send a request, or to read on (120s)"},
    {"--drain-timeout", "TIME", cli_store_seconds, AT(drain_seconds), 0, 0,
     "for replies to end after SIGTERM (60s)"},

    CLI_HEADING("Chat templates"),
    {"--chat-template-kwargs", "JSON", cli_store_json_object, AT(template_variables), 0, 0,
     "further variables for the chat template"},
    {0},
};
/* clang-format on */

static bool check_models(srv_options *o)
{
    while (o->models[o->model_count])
        o->model_count++;
    size_t name_count = o->names.size / sizeof(const char *);
    if (name_count && name_count != o->model_count)
        return !cli_fail(CLI_USAGE, "--name is given %zu times for %zu models; give one for each",
                         name_count, o->model_count);
    if (o->engine.params.trace_path && (o->model_count > 1 || o->unload_seconds > 0))
        return !cli_fail(CLI_USAGE, "--trace follows one load of one model; leave it out, or else "
                                    "--idle-unload and the other models");
    return true;
}

bool srv_parse_flags(int argc, char **argv, srv_options *out, int *status)
{
    *out = (srv_options){.models = cli_calloc((size_t)argc + 1, sizeof(const char *)),
                         .host = "127.0.0.1",
                         .port = 8080,
                         .max_body_bytes = 8 << 20,
                         .store_bytes = 256 << 20,
                         .max_connections = 1024,
                         .max_queue = 512,
                         .idle_seconds = 120,
                         .drain_seconds = 60};
    cli_flag_group groups[] = {
        {flags, out}, cli_engine_flags(&out->engine), cli_prompt_cache_flags(&out->engine), {0}};
    return cli_parse(&cli_serve_command, groups, argc, argv, out->models, status) &&
           check_models(out) && cli_engine_settle(&out->engine);
}

void srv_options_free(srv_options *options)
{
    free(options->models);
    free(options->names.data);
    free(options->origins.data);
    free(options->hosts.data);
}
