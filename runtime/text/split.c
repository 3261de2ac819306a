#include "text/split.h"

#include <string.h>

#include "text/utf8.h"

tandem_status td_splitter_add(td_splitter *splitter, td_split_step step, tandem_error *err)
{
    if (splitter->count == TD_MAX_SPLIT_STEPS) {
        td_pattern_destroy(step.pattern);
        return td_fail(err, TANDEM_E_UNSUPPORTED, "over %u pre-tokenizer steps are not supported",
                       TD_MAX_SPLIT_STEPS);
    }
    splitter->steps[splitter->count++] = step;
    return TANDEM_OK;
}

tandem_status td_splitter_add_pattern(td_splitter *splitter, const char *expression,
                                      td_split_mode mode, tandem_error *err)
{
    td_split_step step = {.mode = mode};
    TD_TRY(td_pattern_create(expression, false, &step.pattern, err));
    return td_splitter_add(splitter, step, err);
}

void td_splitter_destroy(td_splitter *splitter)
{
    while (splitter->count)
        td_pattern_destroy(splitter->steps[--splitter->count].pattern);
}

void td_splitting_destroy(td_splitting *s)
{
    for (size_t level = 0; level < TD_MAX_SPLIT_STEPS; level++)
        td_bytes_free(&s->spelt[level]);
}

typedef struct piece {
    const char *text;
    size_t length;
    bool is_first;
} piece;

static bool respell(const td_split_step *step, piece in, td_bytes *out)
{
    const char *space = step->marks_spaces ? TD_SPACE_MARK : " ";
    size_t width = strlen(space);
    out->size = 0;
    if (!td_bytes_reserve(out, (in.length + 1) * width))
        return false;
    bool has_space = *in.text == ' ' || (in.length >= width && memcmp(in.text, space, width) == 0);
    if (!has_space &&
        (step->prefix == TD_PREFIX_ALWAYS || (step->prefix == TD_PREFIX_FIRST && in.is_first)))
        td_bytes_append(out, space, width);
    for (size_t at = 0; at < in.length; at++) {
        if (in.text[at] == ' ')
            td_bytes_append(out, space, width);
        else
            out->data[out->size++] = in.text[at];
    }
    return true;
}

static bool stay_together(td_split_mode mode, bool left_matches, bool right_matches)
{
    switch (mode) {
    case TD_SPLIT_WITH_PREVIOUS:
        return !left_matches && right_matches;
    case TD_SPLIT_WITH_NEXT:
        return left_matches && !right_matches;
    case TD_SPLIT_CONTIGUOUS:
        return left_matches == right_matches;
    default:
        return false;
    }
}

/* A piece that one step is cutting. Bytes [begin, end) wait to see if the next span joins them. */
typedef struct cutting {
    size_t level;
    piece whole;
    size_t begin, end;
    bool matches; /* the last span */
} cutting;

/* NOLINTBEGIN(misc-no-recursion): at most TD_MAX_SPLIT_STEPS deep */
static tandem_status split_from(td_splitting *s, size_t level, piece in);

static tandem_status pass_on(td_splitting *s, cutting *c)
{
    piece done = {c->whole.text + c->begin, c->end - c->begin, c->whole.is_first && c->begin == 0};
    c->begin = c->end;
    if (c->matches && s->splitter->steps[c->level].mode == TD_SPLIT_REMOVED)
        return TANDEM_OK;
    return split_from(s, c->level + 1, done);
}

static tandem_status add_span(td_splitting *s, cutting *c, size_t end, bool is_match)
{
    const td_split_step *step = &s->splitter->steps[c->level];
    bool matches = is_match != step->inverted;
    if (!stay_together(step->mode, c->matches, matches))
        TD_TRY(pass_on(s, c));
    c->end = end;
    c->matches = matches;
    return TANDEM_OK;
}

static tandem_status cut(td_splitting *s, size_t level, piece in)
{
    cutting c = {.level = level, .whole = in};
    td_search search = {.text = in.text, .length = in.length};
    do {
        TD_TRY(td_pattern_next(s->splitter->steps[level].pattern, s->matcher, &search, s->err));
        if (search.begin > c.end)
            TD_TRY(add_span(s, &c, search.begin, false));
        if (search.found)
            TD_TRY(add_span(s, &c, search.end, true));
    } while (search.found);
    return pass_on(s, &c);
}

static tandem_status split_from(td_splitting *s, size_t level, piece in)
{
    if (in.length == 0)
        return TANDEM_OK;
    if (level == s->splitter->count)
        return s->take(s->context, in.text, in.length);
    if (s->splitter->steps[level].pattern)
        return cut(s, level, in);
    td_bytes *spelt = &s->spelt[level];
    if (!respell(&s->splitter->steps[level], in, spelt))
        return td_fail_no_memory(s->err);
    return split_from(s, level + 1, (piece){spelt->data, spelt->size, in.is_first});
}
/* NOLINTEND(misc-no-recursion) */

tandem_status td_split(td_splitting *s, const char *text, size_t length, bool is_first)
{
    return split_from(s, 0, (piece){text, length, is_first});
}
