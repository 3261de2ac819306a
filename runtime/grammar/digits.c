#include "grammar/digits.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "grammar/regex.h"

#define WHOLE 18
#define PLACES 24
#define DIGITS (WHOLE + PLACES)
#define MAX_REMAINDERS 4096U /* times the places that they are needed at */
#define EXACT_DIGITS 15      /* that a double tells apart */

/* The size of a bound, with the point after WHOLE digits. */
typedef struct limit {
    uint8_t digits[DIGITS];
    int end; /* after its last digit that is not 0 */
    bool is_exclusive;
} limit;

static limit limit_of(td_net *net, double size, bool is_exclusive)
{
    limit l = {.is_exclusive = is_exclusive};
    if (size >= 1e18) {
        memset(l.digits, 9, WHOLE);
        l.end = WHOLE;
        l.is_exclusive = false;
        return l;
    }
    char text[DIGITS + 8];
    for (int places = 0; places <= PLACES; places++) {
        snprintf(text, sizeof(text), "%.*f", places, fabs(size));
        if (strtod(text, NULL) != size)
            continue;
        int at = WHOLE - (int)strspn(text, "0123456789");
        for (const char *c = text; *c; c++) { /* the locale chooses the point */
            if (*c >= '0' && *c <= '9')
                l.digits[at++] = (uint8_t)(*c - '0');
            l.end = *c > '0' && *c <= '9' ? at : l.end;
        }
        return l;
    }
    td_net_refuse(net, " cannot be enforced: a number has over %d decimal places", PLACES);
    return l;
}

enum {
    AT_LOW = 1, /* the digits so far are those of the lower bound */
    AT_HIGH = 2
};

typedef struct digits {
    td_net *net;
    limit low, high;
    int first, end; /* the places that may be written */
    td_node_id next;
} digits;

static bool may_stop(const digits *d, int at, unsigned ties)
{
    if (at < WHOLE || ((ties & AT_LOW) && (at < d->low.end || d->low.is_exclusive)))
        return false;
    return !(ties & AT_HIGH) || at < d->high.end || !d->high.is_exclusive;
}

/* A digit at a place; `after` has what follows it, by the ties that it leaves. */
static td_node_id one_digit(const digits *d, int at, unsigned ties, const td_node_id after[4])
{
    unsigned least = at == d->first && at < WHOLE - 1 ? 1 : 0;
    unsigned low = TD_MAX(least, ties & AT_LOW ? d->low.digits[at] : 0U);
    unsigned high = ties & AT_HIGH ? d->high.digits[at] : 9;
    if (ties == 0)
        return td_net_range(d->net, '0' + low, '9', after[0]);
    td_node_id any = TD_DEAD;
    for (unsigned digit = low; digit <= high; digit++) {
        unsigned kept = ties & ((digit == d->low.digits[at] ? AT_LOW : 0U) |
                                (digit == d->high.digits[at] ? AT_HIGH : 0U));
        any =
            td_net_either(d->net, any, td_net_range(d->net, '0' + digit, '0' + digit, after[kept]));
    }
    return any;
}

static td_node_id of_one_length(const digits *d)
{
    static const uint8_t zeros[WHOLE];
    if (memcmp(d->low.digits, zeros, (size_t)d->first) != 0)
        return TD_DEAD;
    bool may_tie_high = memcmp(d->high.digits, zeros, (size_t)d->first) == 0;
    if (may_tie_high && d->first < WHOLE - 1 && d->high.digits[d->first] == 0)
        return TD_DEAD;
    unsigned first_ties = (d->first == WHOLE - 1 || d->low.digits[d->first] ? AT_LOW : 0U) |
                          (may_tie_high ? AT_HIGH : 0U);
    td_node_id after[4] = {TD_DEAD}, here[4];
    for (int at = d->end; at >= d->first; at--) {
        for (unsigned ties = 0; ties < 4; ties++) {
            td_node_id more =
                at == d->end || (ties & ~first_ties) ? TD_DEAD : one_digit(d, at, ties, after);
            more = at == WHOLE ? td_net_text(d->net, ".", more) : more;
            here[ties] = td_net_either(d->net, more, may_stop(d, at, ties) ? d->next : TD_DEAD);
        }
        memcpy(after, here, sizeof(after));
    }
    return after[first_ties];
}

/* Without a sign; `low` is not negative. */
static td_node_id sizes(td_net *net, td_bound low, td_bound high, bool is_integer, td_node_id next)
{
    if (high.value < low.value || low.value >= 1e18)
        return TD_DEAD;
    digits d = {.net = net,
                .low = limit_of(net, low.value, low.is_exclusive),
                .high = limit_of(net, high.value, high.is_exclusive),
                .next = next};
    td_node_id any = TD_DEAD;
    for (d.first = 0; d.first < WHOLE; d.first++) {
        /* More digits could round to a bound that is excluded. */
        int wanted = TD_MAX(d.first + EXACT_DIGITS, TD_MAX(d.low.end, d.high.end));
        d.end = is_integer ? WHOLE : TD_MAX(wanted, WHOLE);
        any = td_net_either(net, any, of_one_length(&d));
    }
    return any;
}

td_node_id td_net_number(td_net *net, td_bound low, td_bound high, bool is_integer, td_node_id next)
{
    if (isinf(low.value) && isinf(high.value)) {
        const char *form = is_integer ? "0|-?[1-9]\\d{0,17}"
                                      : "-?(0|[1-9]\\d{0,17})(\\.\\d{1,24})?([eE][-+]?\\d\\d?)?";
        return td_net_regex(net, form, strlen(form), next);
    }
    td_bound least = low.value < 0 ? (td_bound){0, false} : low;
    td_node_id plus = sizes(net, least, high, is_integer, next);
    least = high.value < 0 ? (td_bound){-high.value, high.is_exclusive} : (td_bound){0, true};
    td_node_id minus =
        sizes(net, least, (td_bound){-low.value, low.is_exclusive}, is_integer, next);
    return td_net_either(net, plus, td_net_text(net, "-", minus));
}

/* A number's size, as `units` of ten to the power of minus `places`. */
typedef struct decimal {
    uint64_t units; /* not a multiple of ten, unless it is 0 */
    int places;
} decimal;

static decimal decimal_of(td_net *net, double value)
{
    if (fabs(value) >= 1e18)
        td_net_refuse(net, " cannot be enforced: a number has over %d digits", WHOLE);
    limit l = limit_of(net, fabs(value), false);
    decimal d = {.places = l.end - WHOLE};
    for (int at = 0; at < l.end; at++)
        d.units = d.units * 10 + l.digits[at];
    return d;
}

/* Whether `units`, with so many zeros after it, is a multiple of `step`. */
static bool divides(uint64_t step, uint64_t units, int zeros)
{
    for (units %= step; zeros > 0; zeros--)
        units = units * 10 % step;
    return units == 0;
}

bool td_is_multiple(td_net *net, double value, double step)
{
    decimal v = decimal_of(net, value), s = decimal_of(net, step);
    if (net->status || v.units == 0 || s.units == 0)
        return v.units == 0;
    return v.places <= s.places && divides(s.units, v.units, s.places - v.places);
}

static td_node_id pattern(td_net *net, const char *form, td_node_id next)
{
    return td_net_regex(net, form, strlen(form), next);
}

/* A digit after those that left `remainder`. `first` is the node for a remainder of 0. */
static td_node_id digit_after(td_net *net, uint32_t remainder, uint32_t step, td_node_id first)
{
    td_node_id any = TD_DEAD;
    for (uint32_t digit = 0; digit < 10; digit++) {
        td_node_id next = first + (remainder * 10 + digit) % step;
        any = td_net_either(net, any, td_net_range(net, '0' + digit, '0' + digit, next));
    }
    return any;
}

/* Long division: there is a node for each remainder, before the point and at each place after it.
 */
td_node_id td_net_multiples(td_net *net, double step)
{
    decimal d = decimal_of(net, step);
    uint32_t places = (uint32_t)TD_MAX(d.places, 0), units = (uint32_t)d.units;
    if (d.units == 0 || d.units > MAX_REMAINDERS / (places + 1))
        return td_net_refuse(net, " cannot be enforced: it has too many digits");
    td_node_id no_fraction = pattern(net, "(\\.0+)?", TD_RETURN);
    td_node_id last = places ? pattern(net, "0*", TD_RETURN) : no_fraction;
    for (int zeros = d.places; zeros < 0; zeros++)
        last = td_net_text(net, "0", last);

    td_node_id first = (td_node_id)td_net_count(net);
    for (uint32_t i = 0; i < units * (places + 1); i++)
        td_net_hole(net);
    for (uint32_t i = 0; i < units * (places + 1); i++) {
        uint32_t place = i / units, remainder = i % units;
        td_node_id more = TD_DEAD, end = place < places ? TD_RETURN : last;
        if (place < places)
            more = digit_after(net, remainder, units, first + (place + 1) * units);
        if (place == 0)
            more = td_net_either(net, td_net_text(net, ".", more),
                                 digit_after(net, remainder, units, first));
        td_net_fill(net, first + i, more,
                    divides(units, remainder, (int)(places - place)) ? end : TD_DEAD);
    }
    return pattern(net, "-?", td_net_either(net, first, td_net_text(net, "0", no_fraction)));
}

td_node_id td_net_spellings(td_net *net, double value)
{
    if (fabs(value) >= 1e18)
        return TD_DEAD;
    limit l = limit_of(net, fabs(value), false);
    td_node_id next = pattern(net, l.end > WHOLE ? "0*" : "(\\.0+)?", TD_RETURN);
    int first = 0;
    while (first < WHOLE - 1 && l.digits[first] == 0)
        first++;
    for (int at = TD_MAX(l.end, WHOLE); at-- > first;) {
        next = td_net_range(net, '0' + l.digits[at], '0' + l.digits[at], next);
        if (at == WHOLE)
            next = td_net_text(net, ".", next);
    }
    return value < 0 ? td_net_text(net, "-", next) : next;
}
