/* Each named rule is a hole, so it may be used before it is defined. Texts, classes and repeats are
 * spelled nearly as in a regular expression, and regex.c reads them. */
#include "grammar/gbnf.h"

#include <string.h>

#include "grammar/automaton.h"
#include "grammar/regex.h"

#define MAX_DEPTH 64U

/* A rule's start may lead to this many places, and so many more for each node of the grammar. */
#define START_PLACES 20000U
#define START_PLACES_PER_NODE 4U

#define NAME_CHARS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

typedef struct named_rule {
    const char *name; /* in the source, where it first stands */
    td_node_id hole;
    bool is_defined;
} named_rule;

typedef struct parser {
    td_net *net;
    const char *source, *at;
    unsigned depth; /* of parentheses */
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

static td_node_id choices(parser *p);

/* A rule. */
static td_node_id atom(parser *p)
{
    if (*p->at == '"' || *p->at == '[')
        return terminal(p);
    if (take(p, "."))
        return td_net_regex(p->net, "[^]", strlen("[^]"), TD_RETURN);
    if (strchr(NAME_CHARS, *p->at)) {
        const named_rule *used = take_name(p);
        return used ? used->hole : TD_DEAD;
    }
    if (*p->at == '<' || *p->at == '!')
        return refuse(p, "a token, which is not supported,");
    if (!take(p, "("))
        return refuse(p, "a stray character");
    if (++p->depth > MAX_DEPTH)
        return refuse(p, "groups that nest too deeply");
    td_node_id rule = choices(p);
    p->depth--;
    return take(p, ")") ? rule : refuse(p, "a ( without a )");
}

/* Repeats a rule as {m,n} says, in which there may be spaces. */
static td_node_id counted(parser *p, td_node_id rule)
{
    char spelling[32] = "{";
    size_t length = 1;
    for (p->at++; *p->at && strchr("0123456789, \t", *p->at); p->at++) {
        if (!strchr(" \t", *p->at) && length + 1 < sizeof(spelling))
            spelling[length++] = *p->at;
    }
    spelling[length++] = '}';
    if (!take(p, "}") || !strchr("0123456789", spelling[1]))
        return refuse(p, "a malformed {m,n}");
    return td_net_repeat_as(p->net, rule, spelling, length);
}

/* A rule. */
static td_node_id item(parser *p)
{
    td_node_id rule = atom(p);
    for (skip_space(p, p->depth > 0); *p->at && strchr("*+?{", *p->at) && !p->net->status;
         skip_space(p, p->depth > 0))
        rule = *p->at == '{' ? counted(p, rule) : td_net_repeat_as(p->net, rule, p->at++, 1);
    return rule;
}

static bool ends_sequence(const parser *p)
{
    return p->net->status || strchr("|)\r\n", *p->at);
}

/* A rule. The source is read from its start, so each item leads to a hole for the next. The last is
 * a jump and not a call, so that a rule which ends with itself needs no stack. */
static td_node_id sequence(parser *p)
{
    td_net *net = p->net;
    skip_space(p, true);
    if (ends_sequence(p))
        return TD_RETURN;
    td_node_id first = td_net_hole(net), last = first, rule = item(p);
    for (; !ends_sequence(p); rule = item(p)) {
        td_node_id next = td_net_hole(net);
        td_net_fill(net, last, td_net_call(net, rule, next), TD_DEAD);
        last = next;
    }
    td_net_fill(net, last, rule, TD_DEAD);
    return first;
}

static td_node_id choices(parser *p)
{
    td_node_id any = TD_DEAD;
    do {
        any = td_net_either(p->net, any, sequence(p));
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
        td_node_id hole = defined->hole;
        td_net_fill(p->net, hole, choices(p), TD_DEAD);
    }
}

/* A rule that can call itself before it takes a byte has no end of places to start at. */
static void check_start(td_net *net, const named_rule *rule)
{
    size_t nodes = td_net_count(net), work = START_PLACES + START_PLACES_PER_NODE * nodes;
    td_automaton automaton;
    td_automaton_init_rule(&automaton, net, nodes, rule->hole, work);
    if (automaton.status == TANDEM_E_NO_MEMORY)
        td_net_no_memory(net);
    else if (automaton.status)
        td_net_refuse(net, " has a rule that starts with itself, or in too many ways, in %.*s",
                      (int)strspn(rule->name, NAME_CHARS), rule->name);
    td_net_spend(net, work - automaton.work_left);
    td_automaton_destroy(&automaton);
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
    for (size_t i = p.rules.size / sizeof(*rules); i > 0 && !net->status; i--)
        check_start(net, &rules[i - 1]);
    uint32_t root = td_map_get(&p.places, key_of("root"));
    td_node_id start = root && rules ? td_net_call(net, rules[root - 1].hole, next)
                                     : td_net_refuse(net, " has no rule with the name root");
    td_bytes_free(&p.rules);
    td_map_clear(&p.places);
    return start;
}
