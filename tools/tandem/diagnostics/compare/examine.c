/* A backend fuses neighbouring ops, so an op that is run alone may take other kernels than it does
 * in an engine, and hide their faults. But after one program of many ops, most of their results
 * have been overwritten, and a backend need not write those at all.
 *
 * So each result is fetched at the last moment that it exists. The program is *cut* before every op
 * that overwrites an earlier op's result, and is run from its start up to each cut:
 *
 *     op       NORM    MATMUL   ROPE_KV   ATTENTION   MATMUL | NORM    MATMUL   MATMUL
 *     writes   normed  qkv      queries   attended    delta  | normed  hidden   delta
 *     run 1    [fetch]-------------------------------------->|
 *     run 2    ------------------------------------------------------------------------> fetch
 *
 * An op's inputs are then what the device itself made of the earlier ops, so errors do not add up.
 * Its outputs come from a run in which it had all its neighbours, unless the very next op works on
 * them in place; then it is that op's result which shows a fault of the two together. */
#include "diagnostics/compare/examine.h"

#include <stdlib.h>

#include "common/cli.h"
#include "diagnostics/compare/referee.h"
#include "os/thread.h"

/* A run from the range's first op. */
typedef struct prefix {
    bool is_run;
    compare_state state;
    td_outcome outcome;
    uint32_t variants;
} prefix;

typedef struct examination {
    const compare_pair *pair;
    compare_range range;
    const compare_state *start;
    prefix *prefixes; /* by last op, from the range's first */
} examination;

static bool takes_part(const examination *e, uint32_t number)
{
    return compare_step_has(e->range.step, &e->range.script->ops[number]);
}

static compare_piece_set writes_of(const examination *e, uint32_t number)
{
    return takes_part(e, number) ? compare_writes(e->range.step, &e->range.script->ops[number]) : 0;
}

static const prefix *run_up_to(examination *e, uint32_t last)
{
    while (!takes_part(e, last))
        last--;
    prefix *p = &e->prefixes[last - e->range.first];
    if (p->is_run)
        return p;
    compare_range range = e->range;
    range.last = last;
    p->is_run = true;
    p->state = compare_state_copy(e->start);
    e->pair->running->range = range;
    e->pair->running->since_ns = td_now_ns();
    p->outcome = compare_run(&e->pair->tested, range, &p->state);
    if (!e->pair->tested.dev->lost)
        e->pair->running->since_ns = 0;
    p->variants = e->pair->tested.dev->variants_used;
    return p;
}

/* The longest run that leaves this piece as the op wrote it, and goes well. If there is none, it is
 * the one that ends with the op, which is then to blame. */
static const prefix *run_showing(examination *e, uint32_t number, uint32_t piece)
{
    uint32_t last = number;
    while (last < e->range.last && !(writes_of(e, last + 1) & compare_piece_bit(piece)))
        last++;
    const prefix *p = run_up_to(e, last);
    while (p->outcome.verdict && last > number && !e->pair->tested.dev->lost)
        p = run_up_to(e, --last);
    return p;
}

static tandem_status pass_on(const td_outcome *outcome, tandem_error *err)
{
    *err = outcome->why;
    return err->status;
}

tandem_status compare_follow(const compare_pair *pair, compare_range op, compare_state *state,
                             tandem_error *err)
{
    td_outcome outcome = compare_run(&pair->against, op, state);
    if (!outcome.verdict)
        return TANDEM_OK;
    return td_context(err, pass_on(&outcome, err), "op %u, on the device to compare against",
                      op.first);
}

/* Takes `state` past one op, as the device under test computed it. */
static tandem_status observe(examination *e, uint32_t number, compare_state *state,
                             compare_finding *finding, tandem_error *err)
{
    for (uint32_t piece = 0; piece < COMPARE_PIECES; piece++) {
        if (!(writes_of(e, number) & compare_piece_bit(piece)))
            continue;
        const prefix *p = run_showing(e, number, piece);
        if (p->outcome.verdict) {
            finding->outcome = p->outcome;
            return e->pair->tested.dev->lost ? pass_on(&p->outcome, err) : TANDEM_OK;
        }
        compare_state_take(state, &p->state, compare_piece_bit(piece));
        finding->variants |= p->variants;
    }
    return TANDEM_OK;
}

static tandem_status judge(const examination *e, uint32_t number, const compare_state *before,
                           const compare_state *got, compare_finding *finding, tandem_error *err)
{
    compare_state other = compare_state_copy(before);
    compare_case c = {.range = {e->range.script, e->range.step, number, number},
                      .before = before,
                      .got = got,
                      .other = &other,
                      .info = e->pair->tested.dev->info};
    c.info.variants = finding->variants;
    tandem_status status = compare_follow(e->pair, c.range, &other, err);
    if (!status) {
        finding->error = compare_error(before, got, &other, writes_of(e, number));
        finding->outcome = compare_judge(&e->pair->against, &c);
        if (finding->outcome.verdict > TD_VERDICT_WRONG)
            status = pass_on(&finding->outcome, err);
    }
    compare_state_clear(&other);
    return status;
}

tandem_status compare_examine(const compare_pair *pair, compare_range range,
                              const compare_state *start, compare_finding *findings,
                              uint32_t *culprit, tandem_error *err)
{
    size_t count = range.last + 1 - range.first;
    examination e = {pair, range, start, cli_calloc(count, sizeof(prefix))};
    compare_state state = compare_state_copy(start);
    tandem_status status = TANDEM_OK;
    for (*culprit = range.first; *culprit <= range.last; ++*culprit) {
        if (!takes_part(&e, *culprit))
            continue;
        compare_finding *finding = &findings[*culprit - range.first];
        compare_state before = compare_state_copy(&state);
        *finding = (compare_finding){.is_made = true, .error = -1};
        status = observe(&e, *culprit, &state, finding, err);
        if (!status && !compare_diverges(finding))
            status = judge(&e, *culprit, &before, &state, finding, err);
        compare_state_clear(&before);
        if (status || compare_diverges(finding))
            break;
    }
    compare_state_clear(&state);
    for (size_t i = 0; i < count; i++)
        compare_state_clear(&e.prefixes[i].state);
    free(e.prefixes);
    return status;
}
