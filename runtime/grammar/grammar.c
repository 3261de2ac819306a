#include "grammar/grammar.h"

#include <string.h>

#include "formats/json.h"
#include "grammar/chars.h"
#include "grammar/regex.h"
#include "grammar/schema.h"

#define MAX_DEPTH 64U
#define MAX_WORK 200000U   /* parts of schemas */
#define FALLBACK_WORK 100U /* that an "else" gets in any case */

typedef struct reader {
    td_grammar *grammar;
    td_net *net;
    size_t work_left;
    unsigned depth;
} reader;

static td_node_id shape(reader *r, json_t *json, td_node_id next);

/* Notes the text, for the control tokens in it. NULL unless it has 1 to `most` bytes, and
 * no NUL. */
static const char *text_of(reader *r, const json_t *json, size_t most)
{
    const char *text = json_string_value(json);
    if (!text || !*text || strlen(text) != json_string_length(json) || strlen(text) > most)
        td_net_refuse(r->net, " needs a text of 1 to %zu bytes where it has something else", most);
    else if (!td_bytes_append(&r->grammar->literals, text, strlen(text) + 1))
        td_net_no_memory(r->net);
    return r->net->status ? NULL : text;
}

static td_node_id not_starting(reader *r, const json_t *list, td_node_id next)
{
    size_t count = json_array_size(list);
    const char **texts = td_calloc(count, sizeof(*texts));
    if (!texts)
        return td_net_no_memory(r->net);
    for (size_t i = 0; i < count; i++)
        texts[i] = text_of(r, json_array_get(list, i), TD_MAX_MARKER_BYTES);
    next = r->net->status ? TD_DEAD : td_net_not_starting(r->net, texts, count, next);
    td_free(texts);
    return next;
}

static td_node_id schema(reader *r, json_t *json, td_node_id next)
{
    const char *name = json_string_value(json_object_get(json, "name"));
    json_t *fallback = json_object_get(json, "else");
    size_t size = r->net->nodes.size;
    td_node_id start = td_net_schema(r->net, json_object_get(json, "schema"),
                                     name ? name : "schema", &r->work_left, next);
    if (r->net->status != TANDEM_E_INVALID || !fallback)
        return start;
    /* What is thrown away counts as work too. */
    r->work_left -= TD_MIN(r->work_left, (r->net->nodes.size - size) / sizeof(td_net_node) / 8);
    r->work_left = TD_MAX(r->work_left, FALLBACK_WORK);
    r->net->status = TANDEM_OK;
    r->net->nodes.size = size;
    return shape(r, fallback, next);
}

static td_node_id separated(reader *r, const json_t *json, td_node_id next)
{
    td_node_id after = td_net_hole(r->net), item = shape(r, json_object_get(json, "repeat"), after);
    td_net_fill(r->net, after, shape(r, json_object_get(json, "between"), item), next);
    return item;
}

static td_node_id named_shape(reader *r, json_t *json, td_node_id next)
{
    td_net *net = r->net;
    if (json_object_get(json, "schema") &&
        json_object_size(json) ==
            1U + !!json_object_get(json, "name") + !!json_object_get(json, "else"))
        return schema(r, json, next);
    if (json_object_size(json) == 2 && json_object_get(json, "repeat") &&
        json_object_get(json, "between"))
        return separated(r, json, next);
    const char *key =
        json_object_size(json) == 1 ? json_object_iter_key(json_object_iter(json)) : "";
    json_t *inner = json_object_get(json, key);
    if (strcmp(key, "optional") == 0)
        return td_net_either(net, shape(r, inner, next), next);
    if (strcmp(key, "repeat") == 0)
        return td_net_repeat(net, shape(r, inner, TD_RETURN), 0, TD_UNBOUNDED, next);
    if (strcmp(key, "pattern") == 0 && json_is_string(inner))
        return td_net_regex(net, json_string_value(inner), json_string_length(inner), next);
    if (strcmp(key, "without") == 0)
        return text_of(r, inner, TD_MAX_MARKER_BYTES)
                   ? td_net_without(net, json_string_value(inner), next)
                   : TD_DEAD;
    if (strcmp(key, "not_starting") == 0 && json_is_array(inner))
        return not_starting(r, inner, next);
    if (strcmp(key, "any_of") != 0 || !json_is_array(inner))
        return td_net_refuse(net,
                             " has a part that is not a text, a list, or an object with one of "
                             "schema, pattern, any_of, optional, repeat, without and not_starting");
    td_node_id any = TD_DEAD;
    for (size_t i = 0; i < json_array_size(inner); i++)
        any = td_net_either(net, any, shape(r, json_array_get(inner, i), next));
    return any;
}

static td_node_id shape(reader *r, json_t *json, td_node_id next)
{
    if (r->net->status || r->depth == MAX_DEPTH)
        return td_net_refuse(r->net, " nests over %u deep", MAX_DEPTH);
    r->depth++;
    if (json_is_array(json)) {
        for (size_t i = json_array_size(json); i-- > 0;)
            next = shape(r, json_array_get(json, i), next);
    } else if (!json_is_string(json)) {
        next = named_shape(r, json, next);
    } else if (json_string_length(json) && text_of(r, json, TD_NET_MAX_NODES)) {
        next = td_net_text(r->net, json_string_value(json), next);
    }
    r->depth--;
    return next;
}

tandem_status td_grammar_read(td_grammar *grammar, const char *json, tandem_error *err)
{
    tandem_error fault; /* one that "else" makes up for must not reach the caller */
    td_net *net = &grammar->net;
    *grammar = (td_grammar){0};
    td_net_init(net, &fault);

    json_error_t syntax;
    json_t *root;
    if (td_json_from_text(json, strlen(json), JSON_ALLOW_NUL, &root, &syntax) == TANDEM_E_NO_MEMORY)
        td_net_no_memory(net);
    else if (!root)
        td_net_refuse(net, " is not JSON at line %d, column %d (%s)", syntax.line, syntax.column,
                      syntax.text);
    net->start = shape(&(reader){grammar, net, MAX_WORK, 0}, root, TD_RETURN);
    json_decref(root);
    if (!td_net_prune(net, TD_RETURN + 1, net->start))
        td_net_refuse(net, " allows no text");
    net->err = NULL;
    return net->status ? td_fail(err, net->status, "%s", fault.message) : TANDEM_OK;
}

void td_grammar_destroy(td_grammar *grammar)
{
    td_net_destroy(&grammar->net);
    td_bytes_free(&grammar->literals);
}
