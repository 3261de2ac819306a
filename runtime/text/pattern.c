#include "text/pattern.h"

#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "text/dialect.h"
#include "text/utf8.h"

#define MAX_PATTERN_BYTES 16384U

/* Backtracking that one match may do. Real patterns go back over a run a few times at most. */
#define BASE_STEPS 100000U
#define STEPS_PER_BYTE 64U

struct td_matcher {
    pcre2_match_data *data;
    pcre2_match_context *limits;
};

static pcre2_code *compile(const char *source, uint32_t options, int *fault)
{
    PCRE2_SIZE offset;
    return pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_UTF | options, fault,
                         &offset, NULL);
}

static pcre2_code *compile_expression(const char *source, int *fault)
{
    uint32_t options = PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
    td_bytes spelt = {0};
    *fault = PCRE2_ERROR_HEAP_FAILED;
    pcre2_code *code =
        td_dialect_translate(source, &spelt) ? compile(spelt.data, options, fault) : NULL;
    td_bytes_free(&spelt);
    /* Before 10.40, PCRE2 does not know White_Space. */
    return *fault == PCRE2_ERROR_UNKNOWN_UNICODE_PROPERTY ? compile(source, options, fault) : code;
}

tandem_status td_pattern_create(const char *source, bool is_literal, td_pattern **out,
                                tandem_error *err)
{
    *out = NULL;
    if (strlen(source) > MAX_PATTERN_BYTES)
        return td_fail(err, TANDEM_E_UNSUPPORTED, "a pattern of over %u bytes is not supported",
                       MAX_PATTERN_BYTES);
    const char *foreign = is_literal ? NULL : td_dialect_foreign_construct(source);
    if (foreign)
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "the pattern %.200s is not supported, because of what starts at %.8s",
                       source, foreign);
    int fault;
    pcre2_code *code =
        is_literal ? compile(source, PCRE2_LITERAL, &fault) : compile_expression(source, &fault);
    if (!code) {
        PCRE2_UCHAR text[128];
        pcre2_get_error_message(fault, text, sizeof(text));
        return td_fail(err, TANDEM_E_UNSUPPORTED, "the pattern %.200s is not supported: %s", source,
                       (char *)text);
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
    *out = (td_pattern *)code;
    return TANDEM_OK;
}

void td_pattern_destroy(td_pattern *pattern)
{
    pcre2_code_free((pcre2_code *)pattern);
}

td_matcher *td_matcher_create(size_t text_bytes)
{
    td_matcher *matcher = td_zalloc(sizeof(*matcher));
    if (!matcher)
        return NULL;
    matcher->data = pcre2_match_data_create(1, NULL);
    matcher->limits = pcre2_match_context_create(NULL);
    if (!matcher->data || !matcher->limits) {
        td_matcher_destroy(matcher);
        return NULL;
    }
    uint64_t steps = BASE_STEPS + STEPS_PER_BYTE * text_bytes;
    pcre2_set_match_limit(matcher->limits, (uint32_t)TD_MIN(steps, UINT32_MAX));
    pcre2_set_heap_limit(matcher->limits, 256 * TD_MIB / TD_KIB);
    return matcher;
}

void td_matcher_destroy(td_matcher *matcher)
{
    if (!matcher)
        return;
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->limits);
    td_free(matcher);
}

static int match_from(const td_pattern *pattern, td_matcher *matcher, const td_search *search,
                      size_t at, uint32_t options)
{
    return pcre2_match((const pcre2_code *)pattern, (PCRE2_SPTR)search->text, search->length, at,
                       PCRE2_NO_UTF_CHECK | options, matcher->data, matcher->limits);
}

tandem_status td_pattern_next(const td_pattern *pattern, td_matcher *matcher, td_search *search,
                              tandem_error *err)
{
    for (size_t at = search->end; !search->found || at < search->length || at > search->end;) {
        int result = match_from(pattern, matcher, search, at, 0);
        if (result == PCRE2_ERROR_JIT_STACKLIMIT)
            result = match_from(pattern, matcher, search, at, PCRE2_NO_JIT);
        if (result == PCRE2_ERROR_NOMATCH)
            break;
        const PCRE2_SIZE *span = pcre2_get_ovector_pointer(matcher->data);
        if (result < 0 || span[0] < at || span[1] < span[0])
            return td_fail(err, TANDEM_E_INVALID,
                           "a pattern of the tokenizer gave up on this text (PCRE2 result %d)",
                           result);
        if (!search->found || span[1] > search->end) {
            *search = (td_search){search->text, search->length, span[0], span[1], true};
            return TANDEM_OK;
        }
        /* An empty match right after the last one does not count. */
        at += (size_t)td_utf8_next(search->text + at, search->length - at);
    }
    search->begin = search->end = search->length;
    search->found = false;
    return TANDEM_OK;
}
