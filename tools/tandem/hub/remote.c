#include "hub/remote.h"

#include <stdlib.h>
#include <string.h>

#include "common/cli.h"

#define MAX_LISTING_BYTES ((size_t)64 << 20)
#define DESCRIBE_RETRIES 5

typedef struct body {
    char *data;
    size_t size;
} body;

static bool collect(void *context, uint64_t at, const char *data, size_t size, tandem_error *err)
{
    body *b = context;
    if (at + size > MAX_LISTING_BYTES)
        return hub_fail(err, "the list of files is over %s", hub_size(MAX_LISTING_BYTES).text);
    b->size = at + size;
    b->data = cli_realloc(b->data, b->size + 1);
    memcpy(b->data + at, data, size);
    return true;
}

static bool read_listing(const json_t *root, hub_commit *commit, json_t **listing)
{
    const char *sha = json_string_value(json_object_get(root, "sha"));
    const json_t *files = json_object_get(root, "siblings");
    if (!sha || !hub_is_hash(sha, HUB_SHA1_DIGITS) || !json_is_array(files))
        return false;
    memcpy(commit->text, sha, sizeof(commit->text));
    *listing = json_object();
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name =
            json_string_value(json_object_get(json_array_get(files, i), "rfilename"));
        if (name && json_object_set_new(*listing, name, json_true()) != 0)
            cli_out_of_memory();
    }
    return true;
}

bool hub_remote_list(hub_http *http, const hub_name *name, unsigned retries, hub_commit *commit,
                     json_t **listing, tandem_error *err)
{
    *listing = NULL;
    hub_text path = hub_format("/api/models/%s/%s/revision/%s", name->owner, name->model,
                               hub_http_escape(name->revision, false).text);
    body b = {0};
    hub_request request = {
        .path = path.text, .retries = retries, .size = HUB_UNKNOWN, .take = collect, .context = &b};
    hub_reply reply;
    bool listed = hub_http_fetch(http, &request, &reply, err);
    /* A model's card is in there, with whatever numbers and characters its author wrote. */
    json_t *root =
        listed ? json_loadb(b.data, b.size, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL) : NULL;
    if (listed && !read_listing(root, commit, listing))
        listed = hub_fail(err, "the server's answer is not a commit and its files; check "
                               "HF_ENDPOINT, and whether the network wants a login");
    json_decref(root);
    free(b.data);
    return listed;
}

bool hub_remote_describe(hub_http *http, const hub_name *name, const char *commit, const char *file,
                         hub_file *out, tandem_error *err)
{
    *out = (hub_file){.name = file,
                      .path = hub_format("/%s/%s/resolve/%s/%s", name->owner, name->model, commit,
                                         hub_http_escape(file, true).text)};
    hub_request request = {
        .path = out->path.text, .retries = DESCRIBE_RETRIES, .size = HUB_UNKNOWN};
    hub_reply reply;
    if (!hub_http_fetch(http, &request, &reply, err))
        return false;
    if (!hub_is_hash(reply.linked_etag, HUB_SHA256_DIGITS) &&
        !hub_is_hash(reply.linked_etag, HUB_SHA1_DIGITS))
        return hub_fail(err, "the server's ETag is not a checksum; check HF_ENDPOINT");
    if (reply.linked_size == HUB_UNKNOWN)
        return hub_fail(err, "the server does not give the size; check HF_ENDPOINT");
    out->size = reply.linked_size;
    memcpy(out->checksum, reply.linked_etag, sizeof(out->checksum));
    return true;
}
