#include "hub/reply.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

void hub_reply_reset(hub_reply *reply)
{
    *reply = (hub_reply){.status = HUB_UNKNOWN,
                         .length = HUB_UNKNOWN,
                         .retry_after_s = HUB_UNKNOWN,
                         .quota_reset_s = HUB_UNKNOWN,
                         .range_start = HUB_UNKNOWN,
                         .range_total = HUB_UNKNOWN,
                         .linked_size = HUB_UNKNOWN};
}

/* The number that follows `mark`, or starts the text if `mark` is empty. */
static uint64_t number_after(const char *text, const char *mark)
{
    const char *at = strstr(text, mark);
    if (!at || !isdigit((unsigned char)at[strlen(mark)]))
        return HUB_UNKNOWN;
    uint64_t number = strtoull(at + strlen(mark), NULL, 10);
    return number <= INT64_MAX ? number : HUB_UNKNOWN;
}

/* A proxy that compresses makes a tag weak: W/"...". */
static void read_etag(const char *value, char *out, size_t capacity)
{
    value += strncmp(value, "W/", 2) == 0 ? 2 : 0;
    value += *value == '"';
    snprintf(out, capacity, "%.*s", (int)strcspn(value, "\" "), value);
}

static uint64_t longer(uint64_t a, uint64_t b)
{
    return a == HUB_UNKNOWN || (b != HUB_UNKNOWN && b > a) ? b : a;
}

/* Seconds, or a date. */
static uint64_t read_retry_after(const char *value)
{
    if (isdigit((unsigned char)*value))
        return number_after(value, "");
    time_t then = curl_getdate(value, NULL), now = time(NULL);
    return then > now ? (uint64_t)(then - now) : HUB_UNKNOWN;
}

/* A list of quotas, such as `"api";r=0;t=55`: r requests remain for the next t seconds. */
static void read_rate_limit(hub_reply *reply, char *value)
{
    for (char *quota; (quota = strsep(&value, ",")) != NULL;) {
        uint64_t remaining = 0, reset_s = HUB_UNKNOWN;
        for (const char *part; (part = strsep(&quota, "; ")) != NULL;) {
            if (strncmp(part, "r=", 2) == 0)
                remaining = number_after(part, "=");
            else if (strncmp(part, "t=", 2) == 0)
                reset_s = number_after(part, "=");
        }
        /* A reset of 0 is rounded down, and would have us ask again at once. */
        if (remaining == 0)
            reply->quota_reset_s = longer(reply->quota_reset_s, reset_s ? reset_s : 1);
    }
}

void hub_reply_read_line(hub_reply *reply, const char *line, size_t length)
{
    char name[320];
    snprintf(name, sizeof(name), "%.*s", (int)(length < sizeof(name) ? length : sizeof(name)),
             line);
    name[strcspn(name, "\r\n")] = '\0';
    if (strncmp(name, "HTTP/", 5) == 0) {
        hub_reply_reset(reply);
        reply->status = number_after(name, " ");
        return;
    }
    char *value = strchr(name, ':');
    if (!value)
        return;
    *value++ = '\0';
    value += strspn(value, " \t");

    if (strcasecmp(name, "Content-Length") == 0) {
        reply->length = number_after(value, "");
    } else if (strcasecmp(name, "Content-Range") == 0) {
        reply->range_start = number_after(value, "bytes ");
        reply->range_total = number_after(value, "/");
    } else if (strcasecmp(name, "Retry-After") == 0) {
        reply->retry_after_s = read_retry_after(value);
    } else if (strcasecmp(name, "RateLimit") == 0) {
        read_rate_limit(reply, value);
    } else if (strcasecmp(name, "ETag") == 0) {
        read_etag(value, reply->etag, sizeof(reply->etag));
    } else if (strcasecmp(name, "X-Linked-ETag") == 0) {
        read_etag(value, reply->linked_etag, sizeof(reply->linked_etag));
    } else if (strcasecmp(name, "X-Linked-Size") == 0) {
        reply->linked_size = number_after(value, "");
    } else if (strcasecmp(name, "X-Error-Code") == 0) {
        snprintf(reply->error_code, sizeof(reply->error_code), "%s", value);
    } else if (strcasecmp(name, "X-Error-Message") == 0) {
        snprintf(reply->error_message, sizeof(reply->error_message), "%s", value);
    }
}

bool hub_reply_is_transient(const hub_reply *reply)
{
    return reply->status == 408 || reply->status == 429 ||
           (reply->status >= 500 && reply->status < 600);
}

uint64_t hub_reply_wait_s(const hub_reply *reply)
{
    return longer(reply->retry_after_s, reply->status == 429 ? reply->quota_reset_s : HUB_UNKNOWN);
}

static const char *remedy(const hub_reply *reply, bool sent_token)
{
    if (strcmp(reply->error_code, "GatedRepo") == 0)
        return sent_token ? "the model is gated: accept its terms on its page, with the account of "
                            "your HF_TOKEN"
                          : "the model is gated: accept its terms on its page, and set HF_TOKEN";
    if (strcmp(reply->error_code, "RevisionNotFound") == 0)
        return "the model has no such revision";
    if (strcmp(reply->error_code, "EntryNotFound") == 0)
        return "the revision has no such file";
    if (strcmp(reply->error_code, "EgressLimitReached") == 0)
        return "the account has used up its allowance of downloads";
    if (strcmp(reply->error_message, "Access to this resource is disabled.") == 0)
        return "the Hub has disabled the model, so look for another";
    if (reply->status == 429 && !sent_token)
        return "set HF_TOKEN for a higher rate limit, or try again later";
    /* The Hub gives strangers the same answer for a private model as for a missing one. */
    if (reply->status == 401 || reply->status == 403 || reply->status == 404)
        return sent_token ? "check the name, and that HF_TOKEN is valid and may read the model"
                          : "check the name, and set HF_TOKEN if the model is private";
    return hub_reply_is_transient(reply) ? "try again later" : "check HF_ENDPOINT";
}

void hub_reply_explain(const hub_reply *reply, bool sent_token, tandem_error *err)
{
    hub_text why = hub_format(" (%s)", reply->error_message);
    hub_error_set(err, "the server answered %" PRIu64 "%s; %s", reply->status,
                  *reply->error_message ? why.text : "", remedy(reply, sent_token));
}
