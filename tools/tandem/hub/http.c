#include "hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "common/cli.h"
#include "hub/progress.h"

#define MAX_REDIRECTS 10
#define MAX_CONNECT_S 15L
#define FIRST_PAUSE_MS 250U
#define MAX_WAIT_S 300U /* the window of the Hub's rate limits */

/* The Hub's file store may refuse to send over 50 GB in one reply. */
#define MAX_RANGE_BYTES ((uint64_t)1 << 30)

struct hub_http {
    const hub_settings *settings;
    CURL *curl;
    struct curl_slist *with_token, *without_token;
    char fault[CURL_ERROR_SIZE];
};

typedef enum outcome {
    DONE,
    REDIRECTED,
    TRY_AGAIN,
    FAILED
} outcome;

typedef struct transfer {
    const hub_request *request;
    hub_reply *reply;
    uint64_t at, reached; /* the next byte of this reply; the most that was ever delivered */
    uint64_t end;         /* of what is wanted; may be HUB_UNKNOWN */
    bool has_body;
    outcome stopped; /* DONE unless we broke the reply off */
    tandem_error *err;
} transfer;

hub_text hub_http_escape(const char *name, bool keeps_slashes)
{
    hub_text out = {0};
    for (char *to = out.text; *name; name++) {
        unsigned char c = (unsigned char)*name;
        if ((c < 0x80 && isalnum(c)) || strchr("-._~", c) || (c == '/' && keeps_slashes))
            *to++ = *name;
        else
            to += snprintf(to, 4, "%%%02X", c);
    }
    return out;
}

static size_t on_header(char *line, size_t one, size_t length, void *reply)
{
    hub_reply_read_line(reply, line, one * length);
    return length;
}

static bool is_success(const hub_reply *reply)
{
    return reply->status == 200 || reply->status == 206;
}

/* Checked before the first byte, so that an error page cannot overwrite what is already there. */
static bool start_body(transfer *t)
{
    bool is_part = t->reply->status == 206;
    uint64_t size = t->request->size, total = is_part ? t->reply->range_total : t->reply->length;
    t->at = is_part ? t->reply->range_start : 0;
    t->has_body = true;
    if (t->at > t->reached)
        return hub_fail(t->err, "the server sent another part of the file than was asked for");
    if (size != HUB_UNKNOWN && total != HUB_UNKNOWN && total != size)
        return hub_fail(t->err, "expected %" PRIu64 " bytes, but the server sends %" PRIu64, size,
                        total);
    return true;
}

static size_t on_body(char *data, size_t one, size_t length, void *context)
{
    transfer *t = context;
    const hub_request *request = t->request;
    if (!is_success(t->reply))
        return one * length;
    if (!t->has_body && !start_body(t)) {
        t->stopped = TRY_AGAIN;
        return 0;
    }
    if (length > request->size - t->at) {
        hub_error_set(t->err, "expected %" PRIu64 " bytes, but the server sends more",
                      request->size);
        t->stopped = FAILED;
        return 0;
    }
    size_t wanted = length < t->end - t->at ? length : t->end - t->at;
    if (!request->take(request->context, t->at, data, wanted, t->err)) {
        t->stopped = FAILED;
        return 0;
    }
    t->at += wanted;
    t->reached = t->at > t->reached ? t->at : t->reached;

    /* A server that ignores the range is cut off once all that is wanted has come. */
    if (wanted < length)
        t->stopped = TRY_AGAIN;
    return wanted;
}

static struct curl_slist *add_header(struct curl_slist *list, const char *header)
{
    list = curl_slist_append(list, header);
    if (!list)
        cli_out_of_memory();
    return list;
}

hub_http *hub_http_create(const hub_settings *settings)
{
    hub_http *http = cli_calloc(1, sizeof(*http));
    CURL *curl = http->curl = curl_easy_init();
    if (!curl)
        cli_out_of_memory();
    http->settings = settings;
    /* Sizes and ranges would refer to the compressed file. */
    http->without_token = add_header(NULL, "Accept-Encoding: identity");
    http->with_token =
        add_header(add_header(NULL, http->without_token->data),
                   hub_format("Authorization: Bearer %s", settings->token.text).text);

    curl_easy_setopt(curl, CURLOPT_USERAGENT, hub_format("tandem/%s", tandem_version()).text);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->fault);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT,
                     settings->stall_s < MAX_CONNECT_S ? settings->stall_s : MAX_CONNECT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, settings->stall_s);
    if (settings->ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings->ca_file);
    return http;
}

void hub_http_destroy(hub_http *http)
{
    if (!http)
        return;
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->with_token);
    curl_slist_free_all(http->without_token);
    free(http);
}

/* "scheme://host:port" as libcurl will read it; empty if it cannot. */
static hub_text origin_of(const char *url)
{
    hub_text origin = {0};
    char *scheme = NULL, *host = NULL, *port = NULL;
    CURLU *parts = curl_url();
    if (parts && !curl_url_set(parts, CURLUPART_URL, url, 0) &&
        !curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) &&
        !curl_url_get(parts, CURLUPART_HOST, &host, 0) &&
        !curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT))
        origin = hub_format("%s://%s:%s", scheme, host, port);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    return origin;
}

static outcome explain_fault(const hub_http *http, CURLcode code, const char *origin,
                             tandem_error *err)
{
    bool is_trust = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    hub_error_set(err, "no whole answer from %s (%s); %s", origin,
                  *http->fault ? http->fault : curl_easy_strerror(code),
                  is_trust ? "set SSL_CERT_FILE if your network has its own certificates"
                           : "check the network, and run this again");
    return is_trust ? FAILED : TRY_AGAIN;
}

/* The next range to ask for; empty for the whole file. */
static hub_text next_range(const transfer *t)
{
    if (t->request->size == HUB_UNKNOWN)
        return (hub_text){0};
    uint64_t end = t->end - t->reached > MAX_RANGE_BYTES ? t->reached + MAX_RANGE_BYTES : t->end;
    if (t->reached == 0 && end == t->request->size)
        return (hub_text){0};
    return hub_format("%" PRIu64 "-%" PRIu64, t->reached, end - 1);
}

/* One request and its reply. */
static outcome exchange(hub_http *http, const char *url, transfer *t)
{
    hub_text origin = origin_of(url), home = origin_of(http->settings->endpoint.text);
    bool allows_http = strncmp(home.text, "http:", 5) == 0;
    if (strncmp(origin.text, "https:", 6) != 0 &&
        !(allows_http && strncmp(origin.text, "http:", 5) == 0)) {
        hub_error_set(t->err, "refusing to go to %.*s, which is not an https address",
                      (int)strcspn(url, "?"), url);
        return FAILED;
    }
    bool sends_token = *http->settings->token.text && strcasecmp(origin.text, home.text) == 0;
    hub_text range = next_range(t);
    curl_easy_setopt(http->curl, CURLOPT_URL, url);
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER,
                     sends_token ? http->with_token : http->without_token);
    curl_easy_setopt(http->curl, t->request->take ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(http->curl, CURLOPT_RANGE, *range.text ? range.text : NULL);
    curl_easy_setopt(http->curl, CURLOPT_HEADERDATA, t->reply);
    curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, t);
    hub_reply_reset(t->reply);
    t->has_body = false;
    t->stopped = DONE;

    CURLcode code = curl_easy_perform(http->curl);
    if (t->stopped)
        return t->stopped;
    if (code)
        return explain_fault(http, code, origin.text, t->err);
    if (is_success(t->reply))
        return DONE;
    if (t->reply->status / 100 == 4 && !hub_reply_is_transient(t->reply) &&
        !*t->reply->error_code && strcasecmp(origin.text, home.text) != 0)
        hub_error_set(t->err,
                      "the file store at %s, where the server sent us, answered %" PRIu64
                      "; check that the network allows it, and run this again",
                      origin.text, t->reply->status);
    else
        hub_reply_explain(t->reply, *http->settings->token.text, t->err);
    return t->reply->status / 100 == 3        ? REDIRECTED
           : hub_reply_is_transient(t->reply) ? TRY_AGAIN
                                              : FAILED;
}

/* Keeps what the earliest reply said of the file. A file store's own ETag is not its checksum. */
static void describe_file(hub_reply *reply, const hub_reply *earlier)
{
    if (*earlier->linked_etag)
        memcpy(reply->linked_etag, earlier->linked_etag, sizeof(reply->linked_etag));
    if (earlier->linked_size != HUB_UNKNOWN)
        reply->linked_size = earlier->linked_size;
    if (is_success(reply) && !*reply->linked_etag)
        memcpy(reply->linked_etag, reply->etag, sizeof(reply->linked_etag));
    if (is_success(reply) && reply->linked_size == HUB_UNKNOWN)
        reply->linked_size = reply->length;
}

/* Starts at the endpoint each time, since the signed addresses that it redirects to expire. */
static outcome follow(hub_http *http, transfer *t)
{
    hub_text first = hub_format("%s%s", http->settings->endpoint.text, t->request->path);
    const char *url = first.text;
    hub_reply_reset(t->reply);
    for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
        hub_reply earlier = *t->reply;
        outcome result = exchange(http, url, t);
        describe_file(t->reply, &earlier);
        if (result != REDIRECTED)
            return result;
        if (!t->request->take && *t->reply->linked_etag && t->reply->linked_size != HUB_UNKNOWN)
            return DONE;
        if (curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &url) || !url)
            return FAILED;
    }
    hub_error_set(t->err, "the server redirects over %d times; check HF_ENDPOINT", MAX_REDIRECTS);
    return FAILED;
}

static bool pause_before_retry(const hub_reply *reply, unsigned failures, tandem_error *err)
{
    uint64_t ms = failures ? (uint64_t)FIRST_PAUSE_MS << (failures - 1) : 0;
    uint64_t wait_s = hub_reply_wait_s(reply);
    if (wait_s != HUB_UNKNOWN) {
        if (wait_s > MAX_WAIT_S)
            return hub_fail(err, "%s, in %" PRIu64 " s", err->message, wait_s);
        ms = wait_s * 1000;
    }
    if (ms >= 2000)
        hub_progress_say("%.*s; trying again in %" PRIu64 " s", (int)strcspn(err->message, ";"),
                         err->message, ms / 1000);
    nanosleep(&(struct timespec){(time_t)(ms / 1000), (long)(ms % 1000) * 1000000}, NULL);
    return true;
}

/* A reply that ends before all that is wanted, whether it broke off or its range was bounded, is
 * followed at once by a request for more. Only one that brings nothing new counts as a failure. */
bool hub_http_fetch(hub_http *http, const hub_request *request, hub_reply *reply, tandem_error *err)
{
    transfer t = {.request = request,
                  .reply = reply,
                  .reached = request->from,
                  .end = request->end ? request->end : request->size,
                  .err = err};
    for (unsigned failures = 0;;) {
        uint64_t before = t.reached;
        outcome result = follow(http, &t);
        if (request->size != HUB_UNKNOWN && result != FAILED) {
            if (t.reached == t.end)
                return true;
            if (result == DONE)
                hub_error_set(
                    err, "cut short: expected %" PRIu64 " bytes, got %" PRIu64 "; run this again",
                    t.end, t.reached);
            result = TRY_AGAIN;
        }
        if (result != TRY_AGAIN)
            return result == DONE;
        failures = t.reached > before ? 0 : failures + 1;
        if (failures > request->retries || !pause_before_retry(reply, failures, err))
            return false;
    }
}
