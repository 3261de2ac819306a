/* What people type who come from llama.cpp, vLLM or Ollama, and what to tell them. None of it is
 * accepted, since few of those flags mean exactly what ours do. */
#ifndef TD_COMMON_PEERS_H
#define TD_COMMON_PEERS_H

#include <stddef.h>

typedef struct cli_advice {
    const char *theirs; /* names, with a space between two */
    const char *text;

    /* It suits only the commands that have this flag; or with "MODEL", that operand. */
    const char *needs;
} cli_advice;

/* Each gives NULL for a word that no peer is known to have. */
const cli_advice *cli_advice_for_flag(const char *word, size_t length);
const cli_advice *cli_advice_for_command(const char *word);

#endif
