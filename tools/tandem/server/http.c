#include "server/http.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/cli.h"
#include "server/core/clock.h"
#include "server/core/values.h"
#include "server/log.h"
#include "server/routes.h"

#define OVERFLOW_BLOCK_BYTES ((size_t)1 << 10)
#define BLOCK_BYTES ((size_t)32 << 10)

#define EXPOSED_HEADERS "Retry-After, " SRV_IGNORED_FIELDS_HEADER ", " SRV_OMITTED_TOOLS_HEADER

/* A refused body is read to its end if it is no more than this many times the limit: closing on a
 * client that still sends would cost it the reason. */
#define PATIENCE 16

typedef struct request {
    srv_exchange x;
    const char *shared_origin;
    double started;
    uint64_t received;
    size_t sent; /* of x.reply */
    bool is_preflight, is_streaming, has_answered;
} request;

static const char *header(struct MHD_Connection *c, const char *name)
{
    return MHD_lookup_connection_value(c, MHD_HEADER_KIND, name);
}

static bool refuse_size(request *r)
{
    return srv_fail(&r->x.fault, 413, "request_too_large",
                    "the body is over the limit of %llu bytes (--max-body)",
                    (unsigned long long)r->x.server->max_body_bytes);
}

static uint64_t announced_bytes(struct MHD_Connection *c)
{
    return header(c, "Content-Length") ? strtoull(header(c, "Content-Length"), NULL, 10) : 0;
}

/* Whoever has a key is no stranger's page, whatever name it has used. */
static bool check_sender(srv_exchange *x, struct MHD_Connection *c)
{
    const srv_access *access = &x->server->access;
    x->client.key_number =
        srv_access_key_number(access, header(c, "Authorization"), header(c, "X-Api-Key"));
    x->is_trusted = x->client.key_number || srv_access_takes_host(access, header(c, "Host"));
    if (x->client.key_number)
        return true;
    if (!x->route->is_open && access->keys.size)
        return srv_fail(&x->fault, 401, "invalid_api_key",
                        "the API key is missing or wrong; send it as \"Authorization: Bearer KEY\" "
                        "or as \"X-Api-Key: KEY\"");
    if (!x->is_trusted && (!x->route->tells_nothing || x->query_model))
        return srv_fail(&x->fault, 403, "host_not_allowed",
                        "this server listens on loopback, and does not answer to that name; use "
                        "localhost, or start it with --allow-host");
    return true;
}

static bool check_head(request *r, struct MHD_Connection *c, const char *path, const char *method)
{
    srv_exchange *x = &r->x;
    const srv_access *access = &x->server->access;
    const char *origin = header(c, "Origin");
    r->shared_origin = origin && srv_access_shares_with(access, origin) ? origin : NULL;
    if (origin && !r->shared_origin && !srv_access_is_own(access, origin, header(c, "Host")))
        return srv_fail(&x->fault, 403, "origin_not_allowed",
                        "pages of that origin may not use this server; see --allow-origin");
    if (!x->route)
        return srv_route_refuse(path, &x->fault);
    r->is_preflight = strcmp(method, "OPTIONS") == 0;
    if (r->is_preflight)
        return true;
    x->is_deletion = strcmp(method, "DELETE") == 0;
    if (!srv_names_have(x->route->methods, strcmp(method, "HEAD") == 0 ? "GET" : method))
        return srv_fail(&x->fault, 405, "method_not_allowed", "%s takes %s", x->route->path,
                        x->route->methods);
    if (!check_sender(x, c))
        return false;
    if (!x->route->is_open && !srv_route_has_loaded(x))
        return false;
    if (!x->route->is_open && !x->connection)
        return srv_fail(
            &x->fault, 503, "too_many_connections",
            "the server has no thread or memory for another connection; try again later");
    if (!x->route->is_open)
        x->client.account.ledger = x->server->ledger;
    if (header(c, "Content-Encoding") && strcasecmp(header(c, "Content-Encoding"), "identity") != 0)
        return srv_fail(&x->fault, 415, NULL,
                        "Content-Encoding is not supported; send the body as it is");
    return announced_bytes(c) <= x->server->max_body_bytes || refuse_size(r);
}

static void take_body(request *r, const char *data, size_t size)
{
    srv_exchange *x = &r->x;
    r->received += size;
    if (!x->fault.status && r->received > x->server->max_body_bytes)
        refuse_size(r);
    if (x->fault.status || x->route->is_open || r->is_preflight)
        return;

    /* The buffer may be twice the size of what it holds. */
    if (!srv_account_take(&x->client.account, 2 * size, &x->fault)) {
        srv_connections_displace_upload(x->server->connections);
        srv_exchange_drop_body(x);
        return;
    }
    cli_text_append(&x->body, data, size);
}

static ssize_t read_reply(void *user, uint64_t position, char *buffer, size_t room)
{
    (void)position;
    request *r = user;
    srv_exchange *x = &r->x;
    if (r->sent == x->reply.size && r->is_streaming) {
        r->sent = x->reply.size = 0;
        srv_connection_enter(x->server->connections, x->connection, SRV_WORKING);
        r->is_streaming = srv_generation_stream(x->generation, &x->reply, &x->fault);
        if (!r->is_streaming)
            srv_exchange_drop_model(x);
    }
    srv_connection_enter(x->server->connections, x->connection, SRV_SENDING);
    size_t size = x->reply.size - r->sent < room ? x->reply.size - r->sent : room;
    if (size == 0)
        return MHD_CONTENT_READER_END_OF_STREAM;
    memcpy(buffer, x->reply.data + r->sent, size);
    r->sent += size;
    return (ssize_t)size;
}

static void add_headers(const request *r, struct MHD_Connection *c, struct MHD_Response *response)
{
    const srv_exchange *x = &r->x;
    unsigned status = x->fault.status;
    const char *asked = r->is_preflight ? header(c, "Access-Control-Request-Headers") : NULL;
    const char *const headers[][2] = {
        {"Content-Type", x->content_type},
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"Content-Security-Policy", x->security_policy.data},
        {"X-Accel-Buffering", r->is_streaming ? "no" : NULL},
        {"WWW-Authenticate", status == 401 ? "Bearer" : NULL},
        {"Allow", status == 405 || r->is_preflight ? x->route->methods : NULL},
        {"Retry-After", status == 429 || status == 503 ? "1" : NULL},
        {"Connection", x->server->state == SRV_DRAINING || !x->connection ? "close" : NULL},
        {"Access-Control-Allow-Origin", r->shared_origin},
        {"Access-Control-Allow-Headers", r->shared_origin ? asked : NULL},
        {"Access-Control-Allow-Methods",
         r->shared_origin && r->is_preflight ? x->route->methods : NULL},
        {"Access-Control-Expose-Headers", r->shared_origin ? EXPOSED_HEADERS : NULL},
        {SRV_IGNORED_FIELDS_HEADER, x->client.ignored_fields.text},
        {SRV_OMITTED_TOOLS_HEADER, x->client.omitted_tools.text},
    };
    for (size_t i = 0; i < sizeof(headers) / sizeof(headers[0]); i++) {
        if (headers[i][1] && *headers[i][1])
            MHD_add_response_header(response, headers[i][0], headers[i][1]);
    }
}

static struct MHD_Response *create_response(request *r)
{
    const srv_exchange *x = &r->x;
    if (x->file.size == 0)
        return MHD_create_response_from_callback(r->is_streaming ? MHD_SIZE_UNKNOWN : x->reply.size,
                                                 x->connection ? BLOCK_BYTES : OVERFLOW_BLOCK_BYTES,
                                                 read_reply, r, NULL);
    struct MHD_Response *response = MHD_create_response_from_fd(x->file.size, x->file.descriptor);
    if (!response) /* which would have closed it */
        close(x->file.descriptor);
    return response;
}

static enum MHD_Result respond(request *r, struct MHD_Connection *c)
{
    srv_exchange *x = &r->x;
    bool has_room = srv_connection_enter(x->server->connections, x->connection, SRV_WORKING);
    if (!x->fault.status && !has_room && !x->route->is_open)
        srv_fail(&x->fault, 429, "too_many_connections",
                 "too many requests are being served; try again later");
    if (!x->fault.status && !r->is_preflight)
        srv_route_answer(x);
    if (x->fault.status)
        srv_route_write_fault(x);
    r->has_answered = true;
    r->is_streaming = x->generation && srv_generation_is_streamed(x->generation);
    if (r->is_streaming)
        x->content_type = "text/event-stream; charset=utf-8";
    srv_connection_enter(x->server->connections, x->connection, SRV_SENDING);

    unsigned status = x->fault.status ? x->fault.status : 200;
    x->server->metrics.responses[status]++;
    struct MHD_Response *response = create_response(r);
    if (!response)
        return MHD_NO;
    add_headers(r, c, response);
    enum MHD_Result result = MHD_queue_response(c, status, response);
    MHD_destroy_response(response);
    return result;
}

enum MHD_Result srv_http_on_request(void *user, struct MHD_Connection *c, const char *path,
                                    const char *method, const char *version, const char *data,
                                    size_t *size, void **state)
{
    (void)version;
    request *r = *state;
    if (r && *size == 0)
        return respond(r, c);
    if (r) {
        take_body(r, data, *size);
        *size = 0;
        return r->received / PATIENCE <= r->x.server->max_body_bytes ? MHD_YES : MHD_NO;
    }
    *state = r = cli_calloc(1, sizeof(*r));
    r->started = srv_seconds();
    r->x = (srv_exchange){
        .server = user,
        .connection =
            MHD_get_connection_info(c, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context,
        .client.socket = MHD_get_connection_info(c, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        .query_model = MHD_lookup_connection_value(c, MHD_GET_ARGUMENT_KIND, "model"),
        .content_type = "application/json",
    };
    srv_connection_enter(r->x.server->connections, r->x.connection, SRV_RECEIVING);
    r->x.route = srv_route_find(path, &r->x.operand);
    bool skips_body =
        !check_head(r, c, path, method) &&
        (header(c, "Expect") || announced_bytes(c) / PATIENCE > r->x.server->max_body_bytes);
    return skips_body ? respond(r, c) : MHD_YES;
}

/* Nothing that the client wrote goes into it. */
static void log_request(const request *r, bool was_sent)
{
    const srv_exchange *x = &r->x;
    if (x->server->is_quiet || !r->has_answered || (x->route && x->route->is_open))
        return;
    cli_text line = {0};
    srv_print(&line, "%s %u", x->route ? x->route->path : "(unknown route)",
              x->fault.status ? x->fault.status
              : was_sent      ? 200
                              : SRV_CLIENT_LEFT);
    srv_print(&line, " in %.3f s", srv_seconds() - r->started);
    if (x->model && x->server->models.count > 1)
        srv_print(&line, ", %s", x->model->served.name);
    if (x->has_usage && x->route && x->route->protocol)
        srv_print(&line, ", %lld prompt tokens (%lld cached), %lld generated", x->usage.prompt,
                  x->usage.cached_prompt, x->usage.generated);
    else if (x->has_usage)
        srv_print(&line, ", %lld tokens", x->usage.prompt);
    srv_log("%s", line.data);
    free(line.data);
}

void srv_http_on_request_end(void *user, struct MHD_Connection *c, void **state,
                             enum MHD_RequestTerminationCode how)
{
    (void)c;
    srv_server *server = user;
    request *r = *state;
    if (!r)
        return;
    srv_exchange_drop_model(&r->x);
    log_request(r, how == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    srv_account_close(&r->x.client.account);
    srv_connection_enter(server->connections, r->x.connection, SRV_AWAITING);
    free(r->x.body.data);
    free(r->x.reply.data);
    free(r->x.security_policy.data);
    free(r);
    *state = NULL;
}
