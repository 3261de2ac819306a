#ifndef TD_TEST_RERANK_PROBE_H
#define TD_TEST_RERANK_PROBE_H

/* Reads a JSON list from stdin, of a query and then documents, and prints each document's score on
 * a line. Pairs that are too long are truncated. */
void rerank_probe(const char *path, const char *device);

#endif
