#include "grammar/regex.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "grammar/chars.h"

#define MAX_DEPTH 64U
#define MAX_RANGES 128U
#define A_CLASS UINT32_MAX

typedef struct parser {
    td_net *net;
    const char *at, *end;
    char quote;          /* 0 unless the text is quoted */
    td_node_id any_char; /* the rule for a character around the match; TD_DEAD for none */
    bool is_framed;      /* anchors take the bytes with which a table frames its texts */
    unsigned depth;
} parser;

typedef struct char_set {
    td_char_range ranges[MAX_RANGES];
    size_t count;
} char_set;

static td_node_id refuse(parser *p, const char *what)
{
    p->at = p->end;
    return td_net_refuse(p->net, " cannot be enforced: it has %s", what);
}

static bool is_at(const parser *p, const char *any_of)
{
    return p->at < p->end && *p->at && strchr(any_of, *p->at);
}

static bool take(parser *p, const char *text)
{
    size_t length = strlen(text);
    bool is_there = (size_t)(p->end - p->at) >= length && memcmp(p->at, text, length) == 0;
    p->at += is_there ? length : 0;
    return is_there;
}

static uint32_t take_char(parser *p)
{
    int32_t code;
    utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)p->at, p->end - p->at, &code);
    if (length <= 0)
        return refuse(p, "an unfinished class or escape");
    p->at += length;
    return (uint32_t)code;
}

static void include(parser *p, char_set *set, uint32_t low, uint32_t high)
{
    if (set->count == MAX_RANGES)
        refuse(p, "too long a class");
    else
        set->ranges[set->count++] = (td_char_range){low, high};
}

/* The ranges are in the order of their starts. */
static void include_all(parser *p, char_set *set, const td_char_range *ranges, size_t count,
                        bool is_negated)
{
    uint32_t from = 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_negated)
            include(p, set, ranges[i].low, ranges[i].high);
        else if (ranges[i].low > from)
            include(p, set, from, ranges[i].low - 1);
        from = TD_MAX(from, ranges[i].high + 1);
    }
    if (is_negated && from <= TD_LAST_CHAR)
        include(p, set, from, TD_LAST_CHAR);
}

static uint32_t take_hex(parser *p, size_t digits)
{
    char text[9] = {0};
    for (size_t i = 0; i < digits; i++) {
        if (!is_at(p, "0123456789abcdefABCDEF"))
            return refuse(p, "a \\x or \\u without its digits");
        text[i] = *p->at++;
    }
    return (uint32_t)strtoul(text, NULL, 16);
}

static uint32_t take_code_units(parser *p)
{
    uint32_t high = take_hex(p, 4);
    if (high >> 11 != 0xD800 >> 11)
        return high;
    uint32_t low = high < 0xDC00 && take(p, "\\u") ? take_hex(p, 4) : 0;
    return low >> 10 == 0xDC00 >> 10 ? 0x10000 + (high - 0xD800) * 0x400 + (low - 0xDC00)
                                     : refuse(p, "half of a surrogate pair");
}

/* Python and GBNF have this escape. */
static uint32_t take_code_point(parser *p)
{
    uint32_t code = take_hex(p, 8);
    return code <= TD_LAST_CHAR ? code : refuse(p, "a character beyond Unicode");
}

/* A character, or A_CLASS after adding one to the set. */
static uint32_t take_member(parser *p, char_set *set)
{
    static const td_char_range digit[] = {{'0', '9'}};
    static const td_char_range word[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    static const td_char_range space[] = {
        {9, 13},          {32, 32},         {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
        {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
    static const char letters[] = "fnrtv0", meanings[] = "\f\n\r\t\v";
    if (!take(p, "\\"))
        return take_char(p);
    uint32_t code = take_char(p);
    if (code == 'd' || code == 'D')
        include_all(p, set, digit, TD_COUNT(digit), code == 'D');
    else if (code == 'w' || code == 'W')
        include_all(p, set, word, TD_COUNT(word), code == 'W');
    else if (code == 's' || code == 'S')
        include_all(p, set, space, TD_COUNT(space), code == 'S');
    else if (code == 'x' || code == 'u')
        return code == 'x' ? take_hex(p, 2) : take_code_units(p);
    else if (code == 'U')
        return take_code_point(p);
    else if (code > 0x7F || !isalnum((int)code))
        return code;
    else if (strchr(letters, (int)code))
        return (uint8_t)meanings[strchr(letters, (int)code) - letters];
    else
        refuse(p, "a back reference, a word boundary, a property or an unknown escape");
    return A_CLASS;
}

static int compare_ranges(const void *a, const void *b)
{
    const td_char_range *x = a, *y = b;
    return (x->low > y->low) - (x->low < y->low);
}

static void take_class(parser *p, char_set *set)
{
    char_set listed = {.count = 0};
    bool is_negated = take(p, "^");
    while (!p->net->status && !take(p, "]")) {
        uint32_t low = take_member(p, &listed), high = low;
        if (low == A_CLASS)
            continue;
        if (p->end - p->at >= 2 && p->at[1] != ']' && take(p, "-"))
            high = take_member(p, &listed);
        if (high == A_CLASS) { /* [a-\d] has a hyphen, and no range */
            include(p, &listed, '-', '-');
            high = low;
        }
        if (high < low)
            refuse(p, "a range that ends before it starts");
        include(p, &listed, low, high);
    }
    qsort(listed.ranges, listed.count, sizeof(td_char_range), compare_ranges);
    include_all(p, set, listed.ranges, listed.count, is_negated);
}

static td_node_id one_char(parser *p)
{
    static const td_char_range line_ends[] = {{10, 10}, {13, 13}, {0x2028, 0x2029}};
    char_set set = {.count = 0};
    uint32_t code;
    if (take(p, "["))
        take_class(p, &set);
    else if (take(p, "."))
        include_all(p, &set, line_ends, TD_COUNT(line_ends), true);
    else if ((code = take_member(p, &set)) != A_CLASS)
        include(p, &set, code, code);
    td_node_id any = TD_DEAD;
    for (size_t i = 0; i < set.count; i++)
        any = td_net_either(p->net, any, td_net_chars(p->net, set.ranges[i], p->quote, TD_RETURN));
    return any;
}

static td_node_id choices(parser *p);

/* A rule. */
static td_node_id atom(parser *p)
{
    if (p->is_framed && take(p, "^"))
        return td_net_range(p->net, TD_TEXT_START, TD_TEXT_START, TD_RETURN);
    if (p->is_framed && take(p, "$"))
        return td_net_range(p->net, TD_TEXT_END, TD_TEXT_END, TD_RETURN);
    if (is_at(p, "^$"))
        return refuse(p, "an anchor that is not at one of its ends");
    if (is_at(p, "*+?"))
        return refuse(p, "a repeat of nothing");
    if (!take(p, "("))
        return one_char(p);
    if (take(p, "?=") || take(p, "?!") || take(p, "?<=") || take(p, "?<!"))
        return refuse(p, "a lookbehind, or a lookahead that is not at its start");
    if (take(p, "?<") || take(p, "?P<")) {
        while (p->at < p->end && !take(p, ">"))
            p->at++;
    } else if (take(p, "?") && !take(p, ":")) {
        return refuse(p, "flags");
    }
    if (++p->depth > MAX_DEPTH)
        return refuse(p, "groups that nest too deeply");
    td_node_id rule = choices(p);
    p->depth--;
    return take(p, ")") ? rule : refuse(p, "a ( without a )");
}

static uint32_t take_count(parser *p, uint32_t fallback)
{
    uint32_t count = is_at(p, "0123456789") ? 0 : fallback;
    for (; is_at(p, "0123456789"); p->at++)
        count = TD_MIN(count * 10 + (uint32_t)(*p->at - '0'), TD_MAX_COUNT);
    return count;
}

static td_node_id repeated(parser *p, td_node_id rule, td_node_id next)
{
    uint32_t min = is_at(p, "*?") ? 0 : 1, max = is_at(p, "*+") ? TD_UNBOUNDED : 1;
    if (is_at(p, "*+?")) {
        p->at++;
    } else if (p->end - p->at > 1 && isdigit((uint8_t)p->at[1]) && take(p, "{")) {
        min = take_count(p, 0);
        max = take(p, ",") ? take_count(p, TD_UNBOUNDED) : min;
        if (!take(p, "}") || max < min)
            return refuse(p, "a malformed {m,n}");
    }
    take(p, "?"); /* a lazy repeat matches the same texts */
    return td_net_repeat(p->net, rule, min, max, next);
}

td_node_id td_net_repeat_as(td_net *net, td_node_id rule, const char *spelling, size_t length)
{
    return repeated(&(parser){.net = net, .at = spelling, .end = spelling + length}, rule,
                    TD_RETURN);
}

/* A rule. A pattern is read from its start, so each item leads to a hole for the next. */
static td_node_id sequence(parser *p)
{
    td_net *net = p->net;
    bool is_outermost = p->depth == 0 && !p->is_framed;
    bool is_tied_left = !is_outermost || take(p, "^"), is_tied_right = !is_outermost;
    td_node_id first = td_net_hole(net), last = first;
    while (p->at < p->end && !is_at(p, "|)") && !net->status) {
        if (is_outermost && (p->at + 1 == p->end || p->at[1] == '|') && take(p, "$")) {
            is_tied_right = true;
            break;
        }
        td_node_id rule = atom(p), next = td_net_hole(net);
        td_net_fill(net, last, repeated(p, rule, next), TD_DEAD);
        last = next;
    }
    td_net_fill(net, last,
                td_net_repeat(net, p->any_char, 0, is_tied_right ? 0 : TD_UNBOUNDED, TD_RETURN),
                TD_DEAD);
    return td_net_repeat(net, p->any_char, 0, is_tied_left ? 0 : TD_UNBOUNDED, first);
}

static td_node_id choices(parser *p)
{
    td_node_id any = sequence(p);
    while (!p->net->status && take(p, "|"))
        any = td_net_either(p->net, any, sequence(p));
    return any;
}

static td_node_id whole(parser *p)
{
    td_node_id rule = choices(p);
    return p->at < p->end ? refuse(p, "a ) without a (") : rule;
}

td_node_id td_net_quoted_regex(td_net *net, const char *pattern, size_t length, char quote,
                               td_node_id any_char)
{
    return whole(&(parser){net, pattern, pattern + length, quote, .any_char = any_char});
}

td_node_id td_net_regex(td_net *net, const char *pattern, size_t length, td_node_id next)
{
    return td_net_call(net, whole(&(parser){.net = net, .at = pattern, .end = pattern + length}),
                       next);
}

/* The texts that hold a match of the rule, or with `is_anchored` start with one. */
static void tabulate(td_net *net, size_t first, td_node_id rule, bool is_anchored,
                     td_text_table *out)
{
    td_node_id any = td_net_chars(net, (td_char_range){0, TD_LAST_CHAR}, 0, TD_RETURN);
    td_node_id start = td_net_range(net, TD_TEXT_START, TD_TEXT_START, TD_RETURN);
    td_node_id end = td_net_range(net, TD_TEXT_END, TD_TEXT_END, TD_RETURN);
    td_node_id at = td_net_repeat(net, end, 0, TD_UNBOUNDED, TD_RETURN);
    at = td_net_call(net, rule, td_net_repeat(net, any, 0, TD_UNBOUNDED, at));
    if (!is_anchored)
        at = td_net_repeat(net, any, 0, TD_UNBOUNDED, at);
    td_text_table_of_framed(net, first, td_net_repeat(net, start, 0, TD_UNBOUNDED, at), out);
}

void td_text_table_of_regex(td_net *net, const char *pattern, size_t length, td_text_table *out)
{
    parser p = {.net = net, .at = pattern, .end = pattern + length, .is_framed = true};
    size_t first = td_net_count(net);
    bool is_negated = take(&p, "^(?!");
    if (!is_negated && !take(&p, "^(?=")) {
        tabulate(net, first, whole(&p), false, out);
        return;
    }

    /* Each lookahead, and what follows them, is a pattern that must match at the start. */
    td_text_table part;
    td_text_table_of_texts(net, 0, out);
    do {
        td_node_id rule = choices(&p);
        tabulate(net, first, take(&p, ")") ? rule : refuse(&p, "a ( without a )"), true, &part);
        td_text_table_narrow(net, out, &part, is_negated);
        td_text_table_destroy(&part);
        is_negated = take(&p, "(?!");
    } while (is_negated || take(&p, "(?="));
    td_node_id rest = sequence(&p);
    tabulate(net, first, p.at < p.end ? refuse(&p, "a choice beside a lookahead") : rest, true,
             &part);
    td_text_table_narrow(net, out, &part, false);
    td_text_table_destroy(&part);
}
