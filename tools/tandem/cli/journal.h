/* The file of --output, from which a batch resumes. It is the only state that a batch has.
 *
 * It has one line for each request that has ended, in the order of ending:
 *
 *     {"index": 7, "fingerprint": "1-SETTINGS-LINE", ...}
 *
 * 1 is the format's version. SETTINGS is cli_settings_hash(), and LINE a hash of the index and the
 * input's line. So each result says by itself what it answers: the file may be moved or sorted, and
 * results may be deleted to have them done again.
 *
 * Lines are only appended, so a kill, a power cut or a full disk can spoil only the last. Opening
 * the file drops such a fragment, once everything else is known to belong to this batch. To know
 * that without a table of hashes, it compares two sums: of the file's LINE hashes, and of those of
 * the input's lines that the file has results for. */
#ifndef TD_CLI_JOURNAL_H
#define TD_CLI_JOURNAL_H

#include "cli/run_flags.h"
#include "common/lines.h"

/* Zero is one that is not open, and has no results. */
typedef struct cli_journal {
    const char *path;
    FILE *file; /* locked for as long as it is open */
    uint32_t settings;
    off_t size; /* of its whole lines */

    size_t request_count;
    uint8_t *is_done;    /* a bit for each request, as the file was found */
    size_t done, failed; /* results that were found, and how many of them are errors */

    double synced; /* in seconds */
    bool is_dirty;
} cli_journal;

/* Opens or creates options->output, for the `count` requests of `input`, which it rewinds. False,
 * after saying why and changing nothing, if it holds anything else or another run has it. Close it
 * then too. */
bool cli_journal_open(cli_journal *out, const cli_options *options, cli_lines *input, size_t count);
void cli_journal_close(cli_journal *journal);

bool cli_journal_has(const cli_journal *journal, size_t index);

uint64_t cli_journal_hash(size_t index, cli_text line);

/* `members` is the rest of the result's JSON object, without braces. These two give false, with
 * errno, if the file cannot be written. */
bool cli_journal_append(cli_journal *journal, size_t index, uint64_t hash, const char *members);

/* Has the disk store what was appended: now, or else at most once a second. */
bool cli_journal_sync(cli_journal *journal, bool is_now);

#endif
