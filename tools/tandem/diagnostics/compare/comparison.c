/* The second device *leads*: it runs each op alone, and its states form a chain through the whole
 * pass. The device under test starts each range from that chain. So a fault does not spread, and
 * any range can be run again, on the very same inputs, with nothing else on that device.
 *
 * A range is a part, and the last few ops of the part before, which may be fused with its first. */
#include "diagnostics/compare/comparison.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "common/cli.h"

/* Every layer ends with more ops than this that use no pool. */
#define OVERLAP 3U

/* The most ops among which a culprit's accomplices are looked for. */
#define MAX_FUSED 6U

typedef struct driver {
    const compare_comparison *c;
    compare_pair pair;
    compare_state *chains[COMPARE_STEPS]; /* by op: the leader's state before it */

    /* What each step left in each layer's pool, for the next step and for layers that borrow it. */
    compare_piece *pools[TD_MAX_LAYERS][COMPARE_STEPS];
} driver;

/* The numbers of a part's own ops, and where the device under test starts. */
typedef struct extent {
    uint32_t first, last, first_tested;
} extent;

/* An engine looks per-layer embeddings up on the CPU, so the leader does that alone. */
static extent extent_of(const compare_script *script, uint32_t part)
{
    extent e = {0};
    while (script->ops[e.first].part < part)
        e.first++;
    e.last = e.first;
    while (e.last + 1 < script->op_count && script->ops[e.last + 1].part == part)
        e.last++;
    e.first_tested = TD_SUB_OR_ZERO(e.first, OVERLAP);
    while (script->ops[e.first_tested].segment->kind == TD_SEGMENT_TABLE)
        e.first_tested++;
    return e;
}

bool compare_can_run_alone(compare_range range)
{
    const compare_op *ops = range.script->ops;
    return range.first <= range.last && range.last < range.script->op_count &&
           compare_step_has(range.step, &ops[range.first]) &&
           range.first >= extent_of(range.script, ops[range.last].part).first_tested;
}

static tandem_status load_part(const driver *d, compare_side *side, uint32_t part,
                               tandem_error *err)
{
    const td_model *model = d->c->script->model;
    td_share share = {.embedding = part == 0,
                      .table = part == 0 && side == &d->pair.against,
                      .head = part == model->spec.layer_count,
                      .quantize = d->c->quantize};
    if (!share.head) {
        share.first_layer = share.first_expert_layer = part;
        share.end_layer = share.end_expert_layer = part + 1;
    }
    td_weights **weights = &side->weights[part % 2];
    td_weights_destroy(*weights);
    TD_TRY(td_weights_plan(model, &side->dev->info, &share, weights, err));
    TD_TRY(td_weights_load(*weights, side->dev, NULL, err));
    td_device_drain(side->dev);
    return TANDEM_OK;
}

/* The pool that a part starts a step with. */
static compare_piece *pool_for(const driver *d, uint32_t part, size_t step)
{
    const td_spec *spec = &d->c->script->model->spec;
    if (part == spec->layer_count)
        return NULL;
    if (td_attends(&spec->layers[part]) && !td_has_pages(&spec->layers[part]))
        return d->pools[td_page_owner(spec, part)][step];
    return step > 0 ? d->pools[part][step - 1] : NULL;
}

static tandem_status lead(driver *d, uint32_t part, size_t step, tandem_error *err)
{
    const compare_script *script = d->c->script;
    const extent e = extent_of(script, part);
    compare_state *chain = d->chains[step];
    for (uint32_t i = TD_SUB_OR_ZERO(e.first, OVERLAP); i <= e.first; i++)
        compare_piece_set_to(&chain[i].pieces[COMPARE_POOL], pool_for(d, part, step));
    for (uint32_t i = e.first; i <= e.last; i++) {
        compare_range op = {script, &script->steps[step], i, i};
        chain[i + 1] = compare_state_copy(&chain[i]);
        if (compare_step_has(op.step, &script->ops[i]))
            TD_TRY(compare_follow(&d->pair, op, &chain[i + 1], err));
    }
    if (part < script->model->spec.layer_count)
        compare_piece_set_to(&d->pools[part][step], chain[e.last + 1].pieces[COMPARE_POOL]);
    return TANDEM_OK;
}

static const compare_state *start_of(const driver *d, compare_range range)
{
    return &d->chains[range.step->index][range.first];
}

/* Looks for the fewest neighbours with which the op still diverges. */
static tandem_status narrow(driver *d, compare_divergence *found, tandem_error *err)
{
    const compare_range whole = found->range;
    for (uint32_t count = 1; count <= MAX_FUSED && count <= whole.last - whole.first; count++) {
        uint32_t first = TD_MAX(whole.first, TD_SUB_OR_ZERO(found->number + 1, count));
        for (; first <= found->number && first + count - 1 <= whole.last; first++) {
            compare_range some = {whole.script, whole.step, first, first + count - 1};
            compare_finding findings[MAX_FUSED];
            uint32_t culprit;
            if (!compare_step_has(some.step, &some.script->ops[first]))
                continue;
            TD_TRY(compare_examine(&d->pair, some, start_of(d, some), findings, &culprit, err));
            if (culprit == found->number) {
                found->finding = findings[culprit - first];
                found->range = some;
                return TANDEM_OK;
            }
        }
    }
    return TANDEM_OK;
}

/* An op in the overlap is examined twice, and keeps the worse finding. */
static void keep_findings(compare_finding *kept, const compare_finding *made, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (made[i].is_made && !compare_diverges(&kept[i]) &&
            (compare_diverges(&made[i]) || made[i].outcome.worst >= kept[i].outcome.worst))
            kept[i] = made[i];
    }
}

/* After an op that diverges, the rest of the range starts afresh from the chain. */
static tandem_status examine_range(driver *d, compare_range range, tandem_error *err)
{
    const compare_comparison *c = d->c;
    compare_results *results = c->results;
    compare_finding *kept = compare_finding_of(results, range.step->index, 0);
    while (range.first <= range.last) {
        size_t count = range.last + 1 - range.first;
        compare_finding *made = cli_calloc(count, sizeof(*made));
        uint32_t culprit;
        tandem_status status =
            compare_examine(&d->pair, range, start_of(d, range), made, &culprit, err);
        if (!status)
            keep_findings(kept + range.first, made, count);
        free(made);
        if (status)
            return status;

        if (culprit <= range.last && !compare_diverges_by(results, culprit)) {
            results->first = (compare_divergence){culprit, kept[culprit], range};
            results->has_divergence = true;
            if (c->narrows)
                TD_TRY(narrow(d, &results->first, err));
        }
        range.first = culprit + 1;
        while (range.first <= range.last &&
               !compare_step_has(range.step, &c->script->ops[range.first]))
            range.first++;
    }
    return TANDEM_OK;
}

static tandem_status examine_only(driver *d, tandem_error *err)
{
    compare_range range = d->c->only;
    if (d->c->grows)
        range.last = range.first;
    for (; range.last <= d->c->only.last && !compare_diverges_by(d->c->results, range.last);
         range.last++)
        TD_TRY(examine_range(d, range, err));
    return TANDEM_OK;
}

/* Lets go of all that no later part starts from. Recurrent states are large, and never borrowed. */
static void forget(driver *d, uint32_t part)
{
    const td_spec *spec = &d->c->script->model->spec;
    const extent e = extent_of(d->c->script, part);
    for (size_t step = 0; step < COMPARE_STEPS; step++) {
        for (uint32_t i = TD_SUB_OR_ZERO(e.first, OVERLAP); i + OVERLAP <= e.last; i++)
            compare_state_clear(&d->chains[step][i]);
        if (part < spec->layer_count && !td_attends(&spec->layers[part]))
            compare_piece_set_to(&d->pools[part][step], NULL);
    }
}

static tandem_status compare_part(driver *d, uint32_t part, tandem_error *err)
{
    const compare_script *script = d->c->script;
    const compare_range only = d->c->only;
    const extent e = extent_of(script, part);
    TD_TRY(load_part(d, &d->pair.against, part, err));
    if (!only.step || only.first <= e.last)
        TD_TRY(load_part(d, &d->pair.tested, part, err));
    for (size_t step = 0; step < COMPARE_STEPS; step++) {
        TD_TRY(lead(d, part, step, err));
        if (!only.step)
            TD_TRY(examine_range(
                d, (compare_range){script, &script->steps[step], e.first_tested, e.last}, err));
        else if (only.step == &script->steps[step])
            return only.last <= e.last ? examine_only(d, err) : TANDEM_OK;
    }
    return TANDEM_OK;
}

static tandem_status compare_parts(driver *d, tandem_error *err)
{
    const compare_comparison *c = d->c;
    const compare_script *script = c->script;
    TD_TRY(td_device_open(&c->against, &d->pair.against.dev, err));
    TD_TRY(td_device_open(&c->tested, &d->pair.tested.dev, err));
    uint32_t last_part = script->ops[c->only.step ? c->only.last : script->op_count - 1].part;
    for (uint32_t part = 0; part <= last_part; part++) {
        TD_TRY(compare_part(d, part, err));
        forget(d, part);
        if (!c->only.step)
            c->results->final_ops = extent_of(script, part).last + 1 - OVERLAP;
    }
    return TANDEM_OK;
}

static void close_side(compare_side *side)
{
    td_device_drain(side->dev);
    td_weights_destroy(side->weights[0]);
    td_weights_destroy(side->weights[1]);
    td_device_close(side->dev);
}

tandem_status compare_comparison_run(const compare_comparison *c, tandem_error *err)
{
    const uint32_t count = c->script->op_count;
    driver d = {.c = c, .pair.running = &c->results->running};
    for (size_t step = 0; step < COMPARE_STEPS; step++)
        d.chains[step] = cli_calloc(count + 1, sizeof(compare_state));
    tandem_status status = compare_parts(&d, err);
    close_side(&d.pair.tested);
    close_side(&d.pair.against);
    for (size_t step = 0; step < COMPARE_STEPS; step++) {
        for (uint32_t i = 0; i <= count; i++)
            compare_state_clear(&d.chains[step][i]);
        for (uint32_t layer = 0; layer < TD_MAX_LAYERS; layer++)
            compare_piece_set_to(&d.pools[layer][step], NULL);
        free(d.chains[step]);
    }
    return status;
}

static size_t results_bytes(uint32_t op_count)
{
    return sizeof(compare_results) + sizeof(compare_finding) * COMPARE_STEPS * op_count;
}

compare_results *compare_results_make(const compare_script *script)
{
    compare_results *results = mmap(NULL, results_bytes(script->op_count), PROT_READ | PROT_WRITE,
                                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (results == MAP_FAILED)
        cli_out_of_memory();
    results->op_count = script->op_count;
    return results;
}

void compare_results_free(compare_results *results)
{
    munmap(results, results_bytes(results->op_count));
}
