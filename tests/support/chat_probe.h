/* Renders many chat requests in one process, through the public API. */
#ifndef TD_TESTS_CHAT_PROBE_H
#define TD_TESTS_CHAT_PROBE_H

/* Each line of stdin is [template or null, the text of a request]. Each line of stdout is
 * {"text", "tokens"} or {"error"}. `model_path` may be NULL. */
void chat_probe(const char *model_path);

#endif
