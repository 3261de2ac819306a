/* System messages that do not come first.
 *
 * Agents add them as a conversation goes on. Many templates refuse them, drop them, or move them to
 * the top, which changes the prompt's start and so loses its cached prefix. For those templates
 * each is *folded* into a message beside it. */
#ifndef TD_TEXT_CHAT_SYSTEM_H
#define TD_TEXT_CHAT_SYSTEM_H

#include <jansson.h>
#include <stdbool.h>

/* These take a template's variables. */
bool td_chat_has_later_system(const json_t *variables);

/* False if memory runs out. */
bool td_chat_fold_system(json_t *variables);

/* The same variables with a made-up conversation that has such messages, or NULL if memory runs
 * out; and whether what a template wrote for that has them in their places. */
json_t *td_chat_system_probe(json_t *variables);
bool td_chat_keeps_system_in_place(const char *written);

#endif
