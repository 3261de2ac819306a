/* The compiled grammars of an engine's requests. Those that have the same one, as the replies to
 * one prompt or an agent's turns do, share it. Any thread may call. */
#ifndef TD_ENGINE_GRAMMARS_H
#define TD_ENGINE_GRAMMARS_H

#include "grammar/guide.h"
#include "os/thread.h"

typedef struct td_shared_grammar {
    td_compiled_grammar compiled;
    char *text, *salt;
    uint32_t users;
    struct td_shared_grammar *next;
} td_shared_grammar;

typedef struct td_grammars {
    td_monitor monitor;
    td_shared_grammar *first;
    uint64_t bytes;
} td_grammars;

void td_grammars_init(td_grammars *grammars);

/* All must have been released. */
void td_grammars_destroy(td_grammars *grammars);

/* Only equal salts share, or the time that this takes would tell one client of another's grammar.
 * `salt` may be NULL. */
tandem_status td_grammars_acquire(td_grammars *grammars, const td_trie *trie, const char *text,
                                  const char *salt, td_shared_grammar **out, tandem_error *err);

/* Takes NULL. */
void td_grammars_release(td_grammars *grammars, td_shared_grammar *grammar);

uint64_t td_grammars_bytes(td_grammars *grammars);

#endif
