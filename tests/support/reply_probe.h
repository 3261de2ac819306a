/* `probe reply` answers each line of JSON on stdin with another. A line has a "template", any
 * "variables", a chat "request", and "replies" to it, each a list of pieces. It may have "calling",
 * "single", "continued" and an "answer", as in tandem_reply_params.
 * With a number of "walks", up to that many more replies are drawn from "pieces", within the
 * grammar, and their results have the "pieces" that were drawn.
 *
 * The result has the syntax's "features", and for each reply whether the grammar "admits" it, its
 * "reasoning", its "text" and its "calls"; or else an "error". */
#ifndef TD_TESTS_REPLY_PROBE_H
#define TD_TESTS_REPLY_PROBE_H

void reply_probe(void);

#endif
