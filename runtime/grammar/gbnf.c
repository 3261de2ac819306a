/* Each named rule is a hole, so it may be used before it is defined. Texts, classes and repeats are
 * spelled nearly as in a regular expression, and regex.c reads them. */
#include "grammar/gbnf.h"

#include <string.h>

#include "grammar/regex.h"

#define MAX_DEPTH 64U
#define NAME_CHARS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

typedef struct named_rule {
    const char *name; /* in the source, where it first stands */
    td_node_id hole;
    bool is_defined;
} named_rule;

typedef struct parser {
    td_net *net;
    const char *source, *at;
    unsigned depth;     /* of parentheses */
    td_node_id current; /* the hole of the rule that is being defined */
    td_bytes rules;
    td_map places; /* one more than each rule's index, by its name */
} parser;

static td_node_id refuse(parser *p, const char *what)
{
    size_t line = 1;
    for (const char *c = p->source; !p->net->status && c < p->at; c++)
        line += *c == '\n';
    return td_net_refuse(p->net, " has %s in line %zu", what, line);
}

static bool take(parser *p, const char *text)
{
    bool is_there = strncmp(p->at, text, strlen(text)) == 0;
    p->at += is_there ? strlen(text) : 0;
    return is_there;
}

static void skip_space(parser *p, bool crosses_lines)
{
    const char *space = crosses_lines ? " \t\r\n" : " \t";
    for (p->at += strspn(p->at, space); *p->at == '#'; p->at += strspn(p->at, space))
        p->at += strcspn(p->at, "\r\n");
}

static uint64_t key_of(const char *name)
{
    return td_key_with_bytes(0, name, strspn(name, NAME_CHARS));
}

/* It stays valid until the next name is taken. NULL after a fault. */
static named_rule *take_name(parser *p)
{
    uint32_t *place = td_map_entry(&p->places, key_of(p->at));
    if (!place) {
        td_net_no_memory(p->net);
        return NULL;
    }
    if (!*place) {
        named_rule added = {p->at, td_net_hole(p->net), false};
        if (!td_net_append(p->net, &p->rules, &added, sizeof(added)))
            return NULL;
        *place = (uint32_t)(p->rules.size / sizeof(added));
    }
    p->at += strspn(p->at, NAME_CHARS);
    return (named_rule *)p->rules.data + *place - 1;
}

/* A rule for a text in quotes, or a class in brackets. */
static td_node_id terminal(parser *p)
{
    bool is_class = *p->at++ == '[';
    td_bytes pattern = {0};
    td_net_append(p->net, &pattern, is_class ? "[" : "(", 1);
    while (*p->at && *p->at != (is_class ? ']' : '"')) {
        size_t length = p->at[0] == '\\' && p->at[1] ? 2 : 1;
        if (!is_class && strchr("^$.*+?()[]{}|", *p->at))
            td_net_append(p->net, &pattern, "\\", 1);
        td_net_append(p->net, &pattern, p->at, length);
        p->at += length;
    }
    td_node_id rule = TD_DEAD;
    if (!take(p, is_class ? "]" : "\""))
        refuse(p, "a text or a class without an end");
    else if (td_net_append(p->net, &pattern, is_class ? "]" : ")", 1))
        rule = td_net_regex(p->net, pattern.data, pattern.size, TD_RETURN);
    td_bytes_free(&pattern);
    return rule;
}

static td_node_id choices(parser *p, bool is_first);

/* A rule. `is_first` says that nothing comes before it in the named rule. */
static td_node_id atom(parser *p, bool is_first)
{
    if (*p->at == '"' || *p->at == '[')
        return terminal(p);
    if (take(p, "."))
        return td_net_regex(p->net, "[^]", strlen("[^]"), TD_RETURN);
    if (strchr(NAME_CHARS, *p->at)) {
        const named_rule *used = take_name(p);
        if (used && is_first && used->hole == p->current)
            return refuse(p, "a rule that starts with itself");
        return used ? used->hole : TD_DEAD;
    }
    if (*p->at == '<' || *p->at == '!')
        return refuse(p, "a token, which is not supported,");
    if (!take(p, "("))
        return refuse(p, "a stray character");
    if (++p->depth > MAX_DEPTH)
        return refuse(p, "groups that nest too deeply");
    td_node_id rule = choices(p, is_first);
    p->depth--;
    return take(p, ")") ? rule : refuse(p, "a ( without a )");
}

/* A rule. */
static td_node_id item(parser *p, bool is_first)
{
    td_node_id rule = atom(p, is_first);
    for (skip_space(p, p->depth > 0); *p->at && strchr("*+?{", *p->at) && !p->net->status;
         skip_space(p, p->depth > 0)) {
        size_t length = *p->at == '{' ? 1 + strspn(p->at + 1, "0123456789,") : 1;
        if (*p->at == '{' && (p->at[length++] != '}' || !strchr("0123456789", p->at[1])))
            return refuse(p, "a malformed {m,n}");
        rule = td_net_repeat_as(p->net, rule, p->at, length);
        p->at += length;
    }
    return rule;
}

/* A rule. The source is read from its start, so each item leads to a hole for the next. */
static td_node_id sequence(parser *p, bool is_first)
{
    td_net *net = p->net;
    td_node_id first = td_net_hole(net), last = first;
    for (skip_space(p, true); !net->status && !strchr("|)\r\n", *p->at); is_first = false) {
        td_node_id rule = item(p, is_first), next = td_net_hole(net);
        td_net_fill(net, last, td_net_call(net, rule, next), TD_DEAD);
        last = next;
    }
    td_net_fill(net, last, TD_RETURN, TD_DEAD);
    return first;
}

static td_node_id choices(parser *p, bool is_first)
{
    td_node_id any = TD_DEAD;
    do {
        any = td_net_either(p->net, any, sequence(p, is_first));
        skip_space(p, true);
    } while (!p->net->status && take(p, "|"));
    return any;
}

static void define_rule(parser *p)
{
    named_rule *defined = strchr(NAME_CHARS, *p->at) ? take_name(p) : NULL;
    skip_space(p, false);
    if (!defined || !take(p, "::=")) {
        refuse(p, "something other than NAME ::=");
    } else if (defined->is_defined) {
        refuse(p, "a second rule with one name");
    } else {
        defined->is_defined = true;
        p->current = defined->hole;
        td_net_fill(p->net, p->current, choices(p, true), TD_DEAD);
    }
}

td_node_id td_net_gbnf(td_net *net, const char *source, td_node_id next)
{
    parser p = {.net = net, .source = source, .at = source};
    for (skip_space(&p, true); *p.at && !net->status;)
        define_rule(&p);

    const named_rule *rules = (const named_rule *)p.rules.data;
    for (size_t i = 0; i < p.rules.size / sizeof(*rules) && !net->status; i++) {
        if (!rules[i].is_defined) {
            p.at = rules[i].name;
            refuse(&p, "a name that no rule has");
        }
    }
    uint32_t root = td_map_get(&p.places, key_of("root"));
    td_node_id start = root && rules ? td_net_call(net, rules[root - 1].hole, next)
                                     : td_net_refuse(net, " has no rule with the name root");
    td_bytes_free(&p.rules);
    td_map_clear(&p.places);
    return start;
}
