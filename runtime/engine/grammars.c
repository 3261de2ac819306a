#include "engine/grammars.h"

#include <string.h>

void td_grammars_init(td_grammars *grammars)
{
    *grammars = (td_grammars){0};
    td_monitor_init(&grammars->monitor);
}

void td_grammars_destroy(td_grammars *grammars)
{
    td_monitor_destroy(&grammars->monitor);
}

static uint64_t bytes_of(const td_shared_grammar *grammar)
{
    return strlen(grammar->text) + td_compiled_grammar_bytes(&grammar->compiled);
}

static void destroy(td_shared_grammar *grammar)
{
    td_compiled_grammar_destroy(&grammar->compiled);
    td_free(grammar->text);
    td_free(grammar->salt);
    td_free(grammar);
}

static td_shared_grammar *join(td_grammars *grammars, const char *text, const char *salt)
{
    td_monitor_lock(&grammars->monitor);
    td_shared_grammar *grammar = grammars->first;
    while (grammar && (strcmp(grammar->salt, salt) != 0 || strcmp(grammar->text, text) != 0))
        grammar = grammar->next;
    if (grammar)
        grammar->users++;
    td_monitor_unlock(&grammars->monitor);
    return grammar;
}

tandem_status td_grammars_acquire(td_grammars *grammars, const td_trie *trie, const char *text,
                                  const char *salt, td_shared_grammar **out, tandem_error *err)
{
    if (!salt)
        salt = "";
    *out = join(grammars, text, salt);
    if (*out)
        return TANDEM_OK;

    /* Unlocked, since it may take long. Two threads may thus each compile the same one. */
    td_shared_grammar *grammar = td_zalloc(sizeof(*grammar));
    if (!grammar)
        return td_fail_no_memory(err);
    *grammar = (td_shared_grammar){.text = td_strdup(text), .salt = td_strdup(salt), .users = 1};
    tandem_status status = grammar->text && grammar->salt
                               ? td_grammar_compile(&grammar->compiled, trie, text, err)
                               : td_fail_no_memory(err);
    if (status) {
        destroy(grammar);
        return status;
    }
    td_monitor_lock(&grammars->monitor);
    grammar->next = grammars->first;
    grammars->first = grammar;
    grammars->bytes += bytes_of(grammar);
    td_monitor_unlock(&grammars->monitor);
    *out = grammar;
    return TANDEM_OK;
}

void td_grammars_release(td_grammars *grammars, td_shared_grammar *grammar)
{
    if (!grammar)
        return;
    td_monitor_lock(&grammars->monitor);
    if (--grammar->users == 0) {
        td_shared_grammar **link = &grammars->first;
        while (*link != grammar)
            link = &(*link)->next;
        *link = grammar->next;
        grammars->bytes -= bytes_of(grammar);
        destroy(grammar);
    }
    td_monitor_unlock(&grammars->monitor);
}

uint64_t td_grammars_bytes(td_grammars *grammars)
{
    td_monitor_lock(&grammars->monitor);
    uint64_t bytes = grammars->bytes;
    td_monitor_unlock(&grammars->monitor);
    return bytes;
}
