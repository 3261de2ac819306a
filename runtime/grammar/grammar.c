#include "grammar/grammar.h"

#include <string.h>

#include "formats/json.h"
#include "grammar/chars.h"
#include "grammar/gbnf.h"
#include "grammar/regex.h"
#include "grammar/schema.h"

#define MAX_DEPTH 64U
#define MAX_GBNF_BYTES (1U << 20)
#define MAX_WORK 8000000U    /* some tenths of a second */
#define FALLBACK_WORK 20000U /* that an "else" gets in any case */

typedef struct reader {
    td_grammar *grammar;
    td_net *net;
    unsigned depth;
    td_map rules; /* one more than each, by its name */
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

/* Any text that holds none of a list's, or that starts with none. One text stands for a list. */
static td_node_id avoiding(reader *r, const json_t *list, bool is_anywhere, td_node_id next)
{
    size_t count = TD_MAX(json_array_size(list), is_anywhere);
    const char **texts = td_calloc(count, sizeof(*texts));
    if (!texts)
        return td_net_no_memory(r->net);
    for (size_t i = 0; i < count; i++)
        texts[i] =
            text_of(r, json_is_array(list) ? json_array_get(list, i) : list, TD_MAX_MARKER_BYTES);
    if (r->net->status)
        next = TD_DEAD;
    else if (is_anywhere)
        next = td_net_without(r->net, texts, count, next);
    else
        next = td_net_not_starting(r->net, texts, count, next);
    td_free(texts);
    return next;
}

/* Whether an object has no keys but these; refuses it if not. The list ends in NULL. */
static bool check_keys(reader *r, json_t *json, const char *part, const char *const *keys)
{
    size_t known = 0;
    for (; *keys; keys++)
        known += json_object_get(json, *keys) != NULL;
    if (!json_is_object(json) || known < json_object_size(json))
        td_net_refuse(r->net, " has a \"%s\" with keys that it does not take", part);
    return !r->net->status;
}

/* The rule for a part that may be left out. */
static td_node_id tag(reader *r, json_t *json)
{
    return json ? shape(r, json, TD_RETURN) : TD_RETURN;
}

static void read_pair(reader *r, json_t *pair, td_node_id rules[2])
{
    if (pair && json_array_size(pair) != 2)
        td_net_refuse(r->net, " needs two parts for each of \"text\" and \"value\"");
    rules[0] = tag(r, json_array_get(pair, 0));
    rules[1] = tag(r, json_array_get(pair, 1));
}

static void read_tags(reader *r, json_t *json, td_tags *tags)
{
    static const char *const keys[] = {"before",  "between", "value", "text",
                                       "without", "item",    NULL};
    check_keys(r, json, "members", keys);
    tags->before = tag(r, json_object_get(json, "before"));
    tags->between = tag(r, json_object_get(json, "between"));
    read_pair(r, json_object_get(json, "value"), tags->value);
    read_pair(r, json_object_get(json, "text"), tags->text);
    if (json_object_get(json, "text"))
        tags->without = text_of(r, json_object_get(json, "without"), TD_MAX_MARKER_BYTES);
    if (json_object_get(json, "item"))
        tags->item = text_of(r, json_object_get(json, "item"), TD_MAX_MARKER_BYTES);
}

static void read_notation(reader *r, json_t *json, td_schema_form *form)
{
    static const char *const keys[] = {"quote", NULL};
    form->is_python = json_is_string(json) && strcmp(json_string_value(json), "python") == 0;
    if (json && !form->is_python && check_keys(r, json, "notation", keys))
        form->quote = text_of(r, json_object_get(json, "quote"), TD_MAX_MARKER_BYTES);
}

static td_node_id schema(reader *r, json_t *json, td_node_id next)
{
    static const char *const keys[] = {"schema",   "name",     "else",    "loose", "any_order",
                                       "indented", "notation", "members", NULL};
    const char *name = json_string_value(json_object_get(json, "name"));
    td_tags tags = {0};
    td_schema_form form = {.name = name ? name : "schema",
                           .is_loose = json_is_true(json_object_get(json, "loose")),
                           .is_any_order = json_is_true(json_object_get(json, "any_order")),
                           .is_indented = json_is_true(json_object_get(json, "indented"))};
    read_notation(r, json_object_get(json, "notation"), &form);
    if (json_object_get(json, "members")) {
        read_tags(r, json_object_get(json, "members"), &tags);
        form.tags = &tags;
    }
    if (!check_keys(r, json, "schema", keys))
        return TD_DEAD;
    size_t first = td_net_count(r->net);
    td_node_id start = td_net_schema(r->net, json_object_get(json, "schema"), &form, next);
    json_t *fallback = json_object_get(json, "else");
    if (!fallback || !td_net_recover(r->net, first))
        return start;
    r->net->work_left = TD_MAX(r->net->work_left, FALLBACK_WORK);
    return shape(r, fallback, next);
}

static td_node_id separated(reader *r, const json_t *json, td_node_id next)
{
    td_node_id after = td_net_hole(r->net), item = shape(r, json_object_get(json, "repeat"), after);
    td_net_fill(r->net, after, shape(r, json_object_get(json, "between"), item), next);
    return item;
}

/* A rule is known only once it has been read, so none can recurse. */
static td_node_id with_rules(reader *r, json_t *json, td_node_id next)
{
    const char *name;
    json_t *part;
    json_object_foreach (json_object_get(json, "rules"), name, part) {
        td_node_id rule = shape(r, part, TD_RETURN);
        uint32_t *entry = td_map_entry(&r->rules, td_key_with_bytes(0, name, strlen(name)));
        if (!entry)
            return td_net_no_memory(r->net);
        *entry = rule + 1;
    }
    return shape(r, json_object_get(json, "in"), next);
}

static td_node_id named_rule(reader *r, const json_t *name, td_node_id next)
{
    const char *text = json_string_value(name);
    uint32_t entry = td_map_get(&r->rules, td_key_with_bytes(0, text, json_string_length(name)));
    if (!entry)
        return td_net_refuse(r->net, " uses the rule \"%.40s\" before any \"rules\" has it", text);
    return td_net_call(r->net, entry - 1, next);
}

static td_node_id gbnf(reader *r, const json_t *json, td_node_id next)
{
    const char *source = text_of(r, json, MAX_GBNF_BYTES);
    return source ? td_net_gbnf(r->net, source, next) : TD_DEAD;
}

static td_node_id named_shape(reader *r, json_t *json, td_node_id next)
{
    td_net *net = r->net;
    if (json_object_get(json, "schema"))
        return schema(r, json, next);
    if (json_object_size(json) == 2 && json_object_get(json, "repeat") &&
        json_object_get(json, "between"))
        return separated(r, json, next);
    if (json_object_size(json) == 2 && json_object_get(json, "rules") &&
        json_object_get(json, "in"))
        return with_rules(r, json, next);
    const char *key =
        json_object_size(json) == 1 ? json_object_iter_key(json_object_iter(json)) : "";
    json_t *inner = json_object_get(json, key);
    if (strcmp(key, "rule") == 0 && json_is_string(inner))
        return named_rule(r, inner, next);
    if (strcmp(key, "optional") == 0)
        return td_net_either(net, shape(r, inner, next), next);
    if (strcmp(key, "repeat") == 0)
        return td_net_repeat(net, shape(r, inner, TD_RETURN), 0, TD_UNBOUNDED, next);
    if (strcmp(key, "pattern") == 0 && json_is_string(inner))
        return td_net_regex(net, json_string_value(inner), json_string_length(inner), next);
    if (strcmp(key, "gbnf") == 0)
        return gbnf(r, inner, next);
    if (strcmp(key, "without") == 0)
        return avoiding(r, inner, true, next);
    if (strcmp(key, "not_starting") == 0 && json_is_array(inner))
        return avoiding(r, inner, false, next);
    if (strcmp(key, "any_of") != 0 || !json_is_array(inner))
        return td_net_refuse(
            net, " has a part that is not a text, a list, or an object with one of "
                 "schema, pattern, gbnf, any_of, optional, repeat, rule, without and not_starting");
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
    td_net_init(net, MAX_WORK, &fault);

    json_error_t syntax;
    json_t *root;
    if (td_json_from_text(json, strlen(json), JSON_ALLOW_NUL, &root, &syntax) == TANDEM_E_NO_MEMORY)
        td_net_no_memory(net);
    else if (!root)
        td_net_refuse(net, " is not JSON at line %d, column %d (%s)", syntax.line, syntax.column,
                      syntax.text);
    reader r = {.grammar = grammar, .net = net};
    net->start = shape(&r, root, TD_RETURN);
    td_map_clear(&r.rules);
    json_decref(root);
    if (!td_net_prune(net, TD_RETURN + 1, net->start))
        td_net_refuse(net, " allows no text");
    net->err = NULL;
    td_map_clear(&net->known);
    return net->status ? td_fail(err, net->status, "%s", fault.message) : TANDEM_OK;
}

void td_grammar_destroy(td_grammar *grammar)
{
    td_net_destroy(&grammar->net);
    td_bytes_free(&grammar->literals);
}
