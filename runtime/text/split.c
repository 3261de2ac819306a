#include "text/split.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/alloc.h"

/* PCRE2's \s includes U+180E; that of `tokenizers` is Unicode's White_Space, which does not. */
static bool translate(const char *pattern, td_bytes *out)
{
    bool stored = true;
    for (const char *at = pattern; *at; at++) {
        bool is_escape = at[0] == '\\' && at[1];
        if (is_escape && (at[1] == 's' || at[1] == 'S'))
            stored &=
                td_bytes_append_text(out, at[1] == 's' ? "\\p{White_Space}" : "\\P{White_Space}");
        else
            stored &= td_bytes_append(out, at, is_escape ? 2 : 1);
        at += is_escape;
    }
    return stored && td_bytes_append(out, "", 1);
}

static pcre2_code *compile(const char *pattern, int *fault)
{
    PCRE2_SIZE offset;
    return pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                         PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, fault,
                         &offset, NULL);
}

tandem_status td_splitter_add(td_splitter *splitter, const char *pattern, tandem_error *err)
{
    if (splitter->count == TD_MAX_PATTERNS)
        return td_fail(err, TANDEM_E_UNSUPPORTED, "over %u pre-tokenizers are not supported",
                       TD_MAX_PATTERNS);
    td_bytes translated = {0};
    if (!translate(pattern, &translated)) {
        td_bytes_free(&translated);
        return td_fail_no_memory(err);
    }
    int fault;
    pcre2_code *code = compile(translated.data, &fault);
    td_bytes_free(&translated);
    if (!code) /* before 10.40, PCRE2 does not know White_Space */
        code = compile(pattern, &fault);
    if (!code) {
        PCRE2_UCHAR text[128];
        pcre2_get_error_message(fault, text, sizeof(text));
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "the pre-tokenizer pattern %.200s is not supported: %s", pattern,
                       (char *)text);
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
    splitter->patterns[splitter->count++] = code;
    return TANDEM_OK;
}

void td_splitter_destroy(td_splitter *splitter)
{
    while (splitter->count)
        pcre2_code_free(splitter->patterns[--splitter->count]);
}

typedef struct job {
    const td_splitter *splitter;
    pcre2_match_data *match;
    td_word_fn *take;
    void *context;
    tandem_error *err;
} job;

/* NOLINTNEXTLINE(misc-no-recursion): at most TD_MAX_PATTERNS deep */
static tandem_status split_by(const job *j, size_t level, const char *text, size_t length)
{
    if (length == 0)
        return TANDEM_OK;
    if (level == j->splitter->count)
        return j->take(j->context, text, length);

    size_t at = 0;
    while (at < length) {
        int result = pcre2_match(j->splitter->patterns[level], (PCRE2_SPTR)text, length, at,
                                 PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, j->match, NULL);
        if (result == PCRE2_ERROR_NOMATCH)
            break;
        const PCRE2_SIZE *span = pcre2_get_ovector_pointer(j->match);
        size_t begin = span[0], end = span[1];
        if (result < 0 || begin < at || end <= begin)
            return td_fail(j->err, TANDEM_E_INVALID,
                           "the pre-tokenizer gave up on this text (PCRE2 result %d)", result);
        TD_TRY(split_by(j, level + 1, text + at, begin - at));
        TD_TRY(split_by(j, level + 1, text + begin, end - begin));
        at = end;
    }
    return split_by(j, level + 1, text + at, length - at);
}

tandem_status td_split(const td_splitter *splitter, const char *text, size_t length,
                       td_word_fn *take, void *context, tandem_error *err)
{
    job j = {splitter, pcre2_match_data_create(1, NULL), take, context, err};
    tandem_status status = j.match ? split_by(&j, 0, text, length) : td_fail_no_memory(err);
    pcre2_match_data_free(j.match);
    return status;
}
