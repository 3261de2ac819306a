#include "reply/rules.h"

#include <string.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "base/sized.h"
#include "reply/reply_grammar.h"

/* Where the text's last occurrence ends; NULL if there is none. */
static const char *after_last(const char *begin, const char *end, const char *text)
{
    size_t length = strlen(text);
    for (; length && (size_t)(end - begin) >= length; end--) {
        if (memcmp(end - length, text, length) == 0)
            return end;
    }
    return NULL;
}

/* A template may open the reasoning itself, or close it to turn thinking off. A message that is
 * continued may have opened it. */
static td_reply_start find_start(const tandem_syntax *syntax, const tandem_reply_params *p)
{
    const char *open = syntax->reasoning_open.text, *close = syntax->reasoning_close.text;
    const char *end = p->prompt + p->prompt_len, *begin = p->prompt;
    while (end > begin && td_is_space(end[-1]))
        end--;
    if (p->continued_len < p->prompt_len) {
        /* What users and tools have written says nothing about the reply. */
        const char *own = p->prompt + p->prompt_len - p->continued_len;
        while (own > begin && td_is_space(own[-1]))
            own--;
        size_t reach = TD_MAX(strlen(open), strlen(close));
        begin = own - TD_MIN((size_t)(own - begin), reach);
    }
    const char *opened = after_last(begin, end, td_delimiter_trimmed(open, strchr(open, 0)).text);
    const char *closed = after_last(begin, end, close);
    if (opened && (!closed || opened > closed) && (opened == end || p->continued_len))
        return TD_START_IN_REASONING;
    if (closed == end && !td_has_text_sections(syntax)) /* or else any section ends so */
        return TD_START_AFTER_REASONING;
    if (!p->continued_len)
        return TD_START_FREE;
    return p->calling == TANDEM_MUST_CALL ? TD_START_AFTER_REASONING : TD_START_IN_TEXT;
}

static tandem_status check(const tandem_syntax *syntax, const tandem_reply_params *p,
                           tandem_error *err)
{
    if (!p->prompt || (p->tool_count && !p->tools))
        return td_fail(err, TANDEM_E_INVALID, "prompt or tools is NULL");
    if (p->calling == TANDEM_MUST_CALL && p->tool_count == 0)
        return td_fail(err, TANDEM_E_INVALID, "tools must not be empty where a call is required");
    if (p->tool_count && p->calling != TANDEM_MAY_NOT_CALL &&
        !(syntax->features & TANDEM_SYNTAX_CALLS))
        return td_fail(
            err, TANDEM_E_INVALID,
            "tools cannot be called: the chat template does not show how to write a call");
    for (size_t i = 0; i < p->tool_count; i++) {
        const char *name = p->tools[i].name;
        if (!name || !*name || td_is_space(*name))
            return td_fail(err, TANDEM_E_INVALID,
                           "tools[%zu] must have a name that does not start with white space", i);
    }
    return TANDEM_OK;
}

static bool keep_tools(tandem_reply_rules *rules, const tandem_reply_params *p)
{
    rules->names = td_calloc(p->tool_count, sizeof(char *));
    rules->schemas = td_calloc(p->tool_count, sizeof(char *));
    if (!rules->names || !rules->schemas)
        return false;
    rules->tool_count = p->tool_count;
    for (size_t i = 0; i < p->tool_count; i++) {
        const tandem_tool *tool = &p->tools[i];
        bool needs_schema = rules->syntax.calls.has_members && tool->parameters;
        rules->has_strict_tool |= tool->is_strict;
        rules->names[i] = td_strdup(tool->name);
        rules->schemas[i] = needs_schema ? td_strdup(tool->parameters) : NULL;
        if (!rules->names[i] || (needs_schema && !rules->schemas[i]))
            return false;
    }
    return true;
}

tandem_status tandem_reply_rules_create(const tandem_syntax *syntax,
                                        const tandem_reply_params *params, tandem_reply_rules **out,
                                        tandem_error *err)
{
    *out = NULL;
    tandem_reply_params p;
    TD_TRY(td_copy_sized(&p, sizeof(p), params, "tandem_reply_params", err));
    TD_TRY(check(syntax, &p, err));
    tandem_reply_rules *rules = td_zalloc(sizeof(*rules));
    if (!rules)
        return td_fail_no_memory(err);
    atomic_init(&rules->users, 1);
    rules->syntax = *syntax;
    rules->start = find_start(syntax, &p);
    rules->is_continued = p.continued_len > 0;
    rules->is_single_call = p.is_single_call;
    rules->has_free_text = !p.answer;
    rules->has_text_after_calls =
        syntax->calls.is_enclosed && !p.answer && p.calling == TANDEM_MAY_CALL;
    tandem_status status = p.calling == TANDEM_MAY_NOT_CALL || keep_tools(rules, &p)
                               ? td_reply_grammar(rules, &p, &rules->grammar, err)
                               : td_fail_no_memory(err);
    if (status)
        tandem_reply_rules_destroy(rules);
    else
        *out = rules;
    return status;
}

tandem_reply_rules *td_reply_rules_share(const tandem_reply_rules *rules)
{
    tandem_reply_rules *shared = (tandem_reply_rules *)rules;
    atomic_fetch_add(&shared->users, 1);
    return shared;
}

void tandem_reply_rules_destroy(tandem_reply_rules *rules)
{
    if (!rules || atomic_fetch_sub(&rules->users, 1) > 1)
        return;
    for (size_t i = 0; i < rules->tool_count; i++) {
        td_free(rules->names[i]);
        td_free(rules->schemas[i]);
    }
    td_free(rules->names);
    td_free(rules->schemas);
    td_free(rules->grammar);
    td_free(rules);
}

const char *tandem_reply_rules_grammar(const tandem_reply_rules *rules)
{
    return rules ? rules->grammar : NULL;
}
