#include "server/openai/passages.h"

#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "common/sampling.h"
#include "server/core/body.h"
#include "server/core/values.h"
#include "server/openai/tables.h"
#include "server/openai/vectors.h"

struct srv_passages {
    const srv_served *served;
    srv_client *client;
    json_t *body; /* which has the texts */
    const char *list_field;
    bool is_single;       /* that field is a passage, and no list of them */
    tandem_passage *list; /* owns its tokens */
    tandem_embed_params params;
    uint64_t bytes; /* for the tree, the embedder's tokens and the results */

    /* While it is computed. */
    const atomic_bool *must_stop;
    srv_fault *fault;
};

static tandem_passage text_passage(const json_t *text)
{
    return (tandem_passage){.text = json_string_value(text), .text_len = json_string_length(text)};
}

static void reserve(srv_passages *p, const char *field, size_t count)
{
    p->list_field = field;
    p->params.passages = p->list = cli_calloc(count, sizeof(tandem_passage));
    p->params.count = count;
}

static bool read_input(const json_t *value, const char *path, tandem_passage *out, srv_fault *fault)
{
    if (json_is_string(value)) {
        *out = text_passage(value);
    } else {
        out->tokens = cli_read_ids(value);
        out->token_count = json_array_size(value);
    }
    if (!out->text && !out->tokens)
        return srv_refuse(fault, path, "must be a string or a list of token ids");
    return out->text_len || out->token_count || srv_refuse(fault, path, "must not be empty");
}

static bool read_embedding_request(srv_passages *p, srv_fault *fault)
{
    const json_t *input = json_object_get(p->body, "input");
    p->params.dimensions = (uint32_t)json_number_value(json_object_get(p->body, "dimensions"));
    if (json_array_size(input) == 0 || json_is_number(json_array_get(input, 0))) {
        reserve(p, "input", 1);
        p->is_single = true;
        return read_input(input, "input", p->list, fault);
    }
    if (json_array_size(input) > SRV_MAX_PASSAGES)
        return srv_refuse(fault, "input", "has %zu items, but may have at most %u; send fewer",
                          json_array_size(input), SRV_MAX_PASSAGES);
    reserve(p, "input", json_array_size(input));
    for (size_t i = 0; i < p->params.count; i++) {
        if (!read_input(json_array_get(input, i), srv_path_of("input[%zu]", i).text, &p->list[i],
                        fault))
            return false;
    }
    return true;
}

static bool read_rerank_request(srv_passages *p, srv_fault *fault)
{
    const json_t *documents = json_object_get(p->body, "documents");
    p->params.query = text_passage(json_object_get(p->body, "query"));
    reserve(p, "documents", json_array_size(documents));
    for (size_t i = 0; i < p->params.count; i++) {
        const json_t *document = json_array_get(documents, i);
        const json_t *text =
            json_is_object(document) ? json_object_get(document, "text") : document;
        if (!json_is_string(text))
            return srv_refuse(fault, srv_path_of("documents[%zu]", i).text,
                              "must be a string, or an object with a string in `text`");
        p->list[i] = text_passage(text);
    }
    return true;
}

static bool read_options(srv_passages *p, srv_fault *fault)
{
    const json_t *prompt_name = json_object_get(p->body, "prompt_name");
    p->params.truncate = json_is_true(json_object_get(p->body, "truncate"));
    p->params.prompt_name = json_string_value(prompt_name);
    return !prompt_name || srv_is(prompt_name, p->params.prompt_name) ||
           srv_refuse(fault, "prompt_name", "must not have a NUL");
}

static bool is_base64(const srv_passages *p)
{
    return srv_is(json_object_get(p->body, "encoding_format"), "base64");
}

static bool find_size(srv_passages *p, cli_text body, srv_fault *fault)
{
    tandem_embedder_info info = {.size = sizeof(info)};
    tandem_embedder_describe(p->served->embedder, &info);
    if (p->params.dimensions > info.dimensions)
        return srv_refuse(fault, "dimensions", "must be from 1 to %u for this model",
                          info.dimensions);
    uint32_t dimensions = p->params.dimensions ? p->params.dimensions : info.dimensions;
    p->bytes =
        srv_reading_bytes(body) + srv_vectors_bytes(p->params.count, dimensions, is_base64(p));
    return true;
}

srv_passages *srv_passages_read(const srv_served *served, srv_client *client, cli_text body,
                                srv_fault *fault)
{
    bool reranks = served->task == TANDEM_TASK_RERANK;
    srv_passages *p = cli_calloc(1, sizeof(*p));
    *p = (srv_passages){.served = served, .client = client, .params.size = sizeof(p->params)};
    p->body = srv_parse(body, reranks ? srv_rerank_fields : srv_embedding_fields,
                        &client->ignored_fields, fault);
    if (p->body && (reranks ? read_rerank_request : read_embedding_request)(p, fault) &&
        read_options(p, fault) && find_size(p, body, fault))
        return p;
    srv_passages_destroy(p);
    return NULL;
}

void srv_passages_destroy(srv_passages *passages)
{
    if (!passages)
        return;
    for (size_t i = 0; i < passages->params.count; i++)
        free((int32_t *)passages->list[i].tokens);
    free(passages->list);
    json_decref(passages->body);
    free(passages);
}

static bool is_still_wanted(void *user, double done)
{
    (void)done;
    const srv_passages *p = user;
    if (*p->must_stop)
        return srv_fail_shutting_down(p->fault);
    return srv_client_check(p->client, p->fault);
}

/* The embedder's message starts with the index of the text that is at fault, if one is. */
static bool blame(const srv_passages *p, const tandem_error *err, srv_fault *fault)
{
    static const char text[] = "text ", subject[] = ": it ";
    const char *rest = strstr(err->message, subject);
    if (err->status != TANDEM_E_INVALID || strncmp(err->message, text, strlen(text)) != 0 || !rest)
        return srv_blame(fault, err, NULL, p->params.prompt_name ? "prompt_name" : p->list_field);
    srv_path path = srv_path_of(p->is_single ? "%s" : "%s[%lu]", p->list_field,
                                strtoul(err->message + strlen(text), NULL, 10));
    srv_refuse(fault, path.text, "%s", rest + strlen(subject));
    if (strstr(rest, "the limit is"))
        fault->code = "context_length_exceeded";
    return false;
}

static bool compute(srv_passages *p, tandem_embeddings *out, srv_fault *fault)
{
    tandem_embedder *embedder = p->served->embedder;
    tandem_error err;
    tandem_status status = p->served->task == TANDEM_TASK_RERANK
                               ? tandem_embedder_rerank(embedder, &p->params, out, &err)
                               : tandem_embedder_embed(embedder, &p->params, out, &err);
    return !status || (status != TANDEM_E_CANCELLED && blame(p, &err, fault));
}

typedef struct ranked {
    size_t index;
    float score;
} ranked;

/* The best first, and equal ones in the request's order. */
static int compare_ranked(const void *first, const void *second)
{
    const ranked *a = first, *b = second;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static void write_ranking(const srv_passages *p, const tandem_embeddings *scores, cli_text *out)
{
    ranked *ranking = cli_calloc(scores->count, sizeof(*ranking));
    for (size_t i = 0; i < scores->count; i++)
        ranking[i] = (ranked){i, scores->values[i]};
    qsort(ranking, scores->count, sizeof(*ranking), compare_ranked);

    const json_t *top_n = json_object_get(p->body, "top_n");
    size_t wanted = top_n ? (size_t)json_number_value(top_n) : scores->count;
    bool returns_documents = json_is_true(json_object_get(p->body, "return_documents"));
    json_t *results = srv_pack("[]");
    for (size_t i = 0; i < scores->count && i < wanted; i++) {
        const tandem_passage *document = &p->list[ranking[i].index];
        json_t *result = srv_pack("{sIsf}", "index", (json_int_t)ranking[i].index,
                                  "relevance_score", (double)ranking[i].score);
        if (returns_documents)
            srv_set(result, "document",
                    srv_pack("{ss%}", "text", document->text, document->text_len));
        srv_append(results, result);
    }
    srv_write_json(out, results);
    free(ranking);
}

uint64_t srv_passages_answer(srv_passages *passages, const atomic_bool *must_stop, cli_text *out,
                             srv_fault *fault)
{
    passages->must_stop = must_stop;
    passages->fault = fault;
    passages->params.progress = is_still_wanted;
    passages->params.progress_user = passages;
    tandem_embeddings results = {0};
    if (srv_account_take(&passages->client->account, passages->bytes, fault) &&
        compute(passages, &results, fault)) {
        bool reranks = passages->served->task == TANDEM_TASK_RERANK;
        srv_print(out, "{\"object\":\"list\",\"%s\":", reranks ? "results" : "data");
        if (reranks)
            write_ranking(passages, &results, out);
        else
            srv_write_vectors(&results, is_base64(passages), out);
        srv_print(out, ",\"model\":");
        srv_write_exact(out, srv_pack("s", passages->served->name), JSON_ENCODE_ANY);
        srv_print(out, ",\"usage\":{\"prompt_tokens\":%llu,\"total_tokens\":%llu}}",
                  (unsigned long long)results.tokens, (unsigned long long)results.tokens);
    }
    uint64_t tokens = results.tokens;
    tandem_embeddings_free(&results);
    return tokens;
}
