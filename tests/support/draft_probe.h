/* `probe drafts`: runs requests on an engine whose only source of drafts is its drafter, and which
 * verifies every draft that it has room for.
 *
 * stdin has a JSON object: "model"; the engine's "device", "draft", "draft_device", "schedule",
 * "device_kv_tokens" and "host_kv_tokens"; and "waves", lists of requests that run one list after
 * another. A request has "prompt", "max_tokens", "temperature", "logprobs" and "cancel_after".
 *
 * stdout gets one: "replies", each with "tokens", "logprobs" and "reused"; some statistics; and
 * "drafts", each with the "text" before it and its "tokens". With "shows_logits", requests are
 * drafted for one at a time, and each draft has the drafter's "logits" for its last token. */
#ifndef TD_TESTS_DRAFT_PROBE_H
#define TD_TESTS_DRAFT_PROBE_H

void draft_probe(void);

#endif
