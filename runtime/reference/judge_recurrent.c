/* The references of CONV and DELTA_RULE. Only the op's own floats of each TO enter the image, so a
 * change to any other state, or to another op's part of this one, is found afterwards. */
#include "reference/judge.h"

/* SiLU is no steeper. */
#define SILU_SLOPE 1.1

/* How far Vulkan lets a logarithm be off near 1, which is where a small softplus takes it. */
#define LOG_ERROR 0x1p-21

/* A bank's states are its rows. */
static td_rows bank_of(const td_states *states, uint32_t index)
{
    return (td_rows){states->pool.banks[index / states->pool.pages_per_bank], states->floats};
}

/* `count` of the op's floats in a record's FROM, from `first` on. */
static void load_state(const td_judge *judge, const td_states *states, const uint32_t *record,
                       size_t first, size_t count, double *out)
{
    const uint32_t index = record[TD_STATE_FROM];
    const float *from = index == TD_NONE ? NULL
                                         : td_judge_input(judge, bank_of(states, index),
                                                          index % states->pool.pages_per_bank);
    for (size_t i = 0; i < count; i++)
        out[i] = from ? from[states->first + first + i] : 0;
}

/* The same in its TO. Float i may be off by tolerances[i % period]. */
static void expect_state(const td_judge *judge, const td_states *states, const uint32_t *record,
                         size_t first, size_t count, const double *want, const double *tolerances,
                         size_t period)
{
    const uint32_t index = record[TD_STATE_TO];
    td_written to = td_judge_output(judge, "the states", bank_of(states, index));
    for (size_t i = 0; i < count; i++)
        td_expect(&to, index % states->pool.pages_per_bank, states->first + first + i, want[i],
                  tolerances[i % period]);
}

static void judge_conv_record(const td_judge *judge, const uint32_t *record)
{
    const td_conv_op *conv = &judge->op->conv;
    const size_t channels = conv->channels, kept = conv->taps - 1, rows = record[TD_STATE_COUNT];
    const float *weights = td_judge_vector(judge, conv->weights);
    td_written out = td_judge_output(judge, "out", judge->op->out);

    /* The state's rows, and then the record's. */
    double *text = td_fixture_alloc(judge->fixture, (kept + rows) * channels, sizeof(*text));
    load_state(judge, &conv->states, record, 0, kept * channels, text);
    for (size_t t = 0; t < rows; t++) {
        const float *in = td_judge_input(judge, judge->op->in, record[TD_STATE_ROW] + t);
        for (size_t c = 0; c < channels; c++) {
            text[(kept + t) * channels + c] = in[c];
            double sum = 0, size = 0;
            for (size_t j = 0; j < conv->taps; j++) {
                double term = weights[c * conv->taps + j] * text[(t + j) * channels + c];
                sum += term;
                size += fabs(term);
            }
            double tolerance = 0x1p-23 * (conv->taps + 1) * size;
            if (conv->has_silu) {
                tolerance = SILU_SLOPE * tolerance + TD_FEW_ROUNDINGS * fabs(sum);
                sum *= td_sigmoid_f64(sum);
            }
            td_expect(&out, record[TD_STATE_ROW] + t, c, sum, tolerance);
        }
    }
    expect_state(judge, &conv->states, record, 0, kept * channels, text + rows * channels,
                 &(double){0}, 1);
}

void td_judge_conv(const td_judge *judge)
{
    for (size_t i = 0; i < judge->count; i++)
        judge_conv_record(judge, judge->records + i * TD_STATE_WORDS);
}

/* One row, as one value head sees it. */
typedef struct delta_row {
    double query[TD_MAX_DELTA_DIM], key[TD_MAX_DELTA_DIM];
    const float *value;
    double decay, decay_error, strength;
} delta_row;

static void normalise(const float *x, size_t dim, double length, double *out)
{
    double squares = 0;
    for (size_t i = 0; i < dim; i++)
        squares += (double)x[i] * x[i];
    for (size_t i = 0; i < dim; i++)
        out[i] = x[i] / sqrt(squares + TD_DELTA_EPSILON) * length;
}

static void read_row(const td_judge *judge, size_t row, size_t head, delta_row *out)
{
    const td_delta_rule_op *rule = &judge->op->delta_rule;
    const size_t keys = rule->heads.key_count, values = rule->heads.value_count;
    const size_t dim = rule->heads.key_dim;
    const size_t key_head = rule->heads.is_tiled ? head % keys : head * keys / values;
    const float *in = td_judge_input(judge, judge->op->in, row);
    normalise(in + key_head * dim, dim, 1 / sqrt((double)dim), out->query);
    normalise(in + (keys + key_head) * dim, dim, 1, out->key);
    out->value = in + 2 * keys * dim + head * rule->heads.value_dim;

    const float *gates = td_judge_input(judge, rule->gates, row) + rule->betas_first;
    double rate = td_judge_vector(judge, rule->rates)[head];
    double x = (double)gates[values + head] + td_judge_vector(judge, rule->biases)[head];
    out->decay = exp(rate * (x > 40 ? x : log1p(exp(x))));
    out->decay_error = TD_FEW_ROUNDINGS + out->decay * fabs(rate) * LOG_ERROR;
    out->strength = td_sigmoid_f64(gates[head]);
}

/* Takes one column of a state through a row, and returns its output. `error` bounds that of the
 * column's floats. The rule never lengthens a column's error, and the decay shortens it; each row
 * adds a few roundings of the column's largest float, and of the largest change to it. */
static double take_row(const delta_row *row, td_delta_heads heads, size_t col, double *state,
                       double *error)
{
    double recalled = 0, largest = 0, largest_key = 0, out = 0;
    for (size_t i = 0, at = col; i < heads.key_dim; i++, at += heads.value_dim) {
        largest = TD_MAX(fabs(state[at]), largest);
        largest_key = TD_MAX(fabs(row->key[i]), largest_key);
        state[at] *= row->decay;
        recalled += row->key[i] * state[at];
    }
    double surprise = row->value[col] - recalled;
    for (size_t i = 0, at = col; i < heads.key_dim; i++, at += heads.value_dim) {
        state[at] += row->key[i] * row->strength * surprise;
        out += row->query[i] * state[at];
    }
    *error = row->decay * *error + row->decay_error * largest +
             TD_FEW_ROUNDINGS * largest_key * fabs(surprise);
    return out;
}

static void judge_head(const td_judge *judge, const uint32_t *record, size_t head, double *state)
{
    const td_delta_rule_op *rule = &judge->op->delta_rule;
    const td_delta_heads heads = rule->heads;
    const size_t floats = (size_t)heads.key_dim * heads.value_dim;
    td_written out = td_judge_output(judge, "out", judge->op->out);
    double errors[TD_MAX_DELTA_DIM] = {0};
    load_state(judge, &rule->states, record, head * floats, floats, state);
    for (size_t t = 0; t < record[TD_STATE_COUNT]; t++) {
        delta_row row;
        read_row(judge, record[TD_STATE_ROW] + t, head, &row);
        double query_sum = 0;
        for (size_t i = 0; i < heads.key_dim; i++)
            query_sum += fabs(row.query[i]);
        for (size_t col = 0; col < heads.value_dim; col++) {
            double want = take_row(&row, heads, col, state, &errors[col]);
            td_expect(&out, record[TD_STATE_ROW] + t, head * heads.value_dim + col, want,
                      query_sum * errors[col]);
        }
    }
    expect_state(judge, &rule->states, record, head * floats, floats, state, errors,
                 heads.value_dim);
}

void td_judge_delta_rule(const td_judge *judge)
{
    const td_delta_heads heads = judge->op->delta_rule.heads;
    double *state =
        td_fixture_alloc(judge->fixture, (size_t)heads.key_dim * heads.value_dim, sizeof(*state));
    for (size_t i = 0; i < judge->count; i++) {
        for (size_t head = 0; head < heads.value_count; head++)
            judge_head(judge, judge->records + i * TD_STATE_WORDS, head, state);
    }
}
