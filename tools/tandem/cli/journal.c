#include "cli/journal.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/hash.h"
#include "cli/settings_hash.h"
#include "common/cli.h"
#include "common/output.h"
#include "server/core/clock.h"
#include "server/core/values.h"

#define VERSION 1
#define BEFORE_INDEX "{\"index\": "
#define AFTER_INDEX ", \"fingerprint\": \""
#define LOCK_WAIT_SECONDS 2 /* a run that was just killed keeps its lock until it is gone */

uint64_t cli_journal_hash(size_t index, cli_text line)
{
    return cli_hash(index, line.data, line.size);
}

bool cli_journal_has(const cli_journal *journal, size_t index)
{
    return index < journal->request_count && (journal->is_done[index / 8] >> index % 8 & 1);
}

static bool fail_to_write(const cli_journal *j)
{
    return !cli_fail(CLI_FAILED, "cannot write %s: %s; give --output another path", j->path,
                     strerror(errno));
}

static bool refuse_foreign(const cli_journal *j, size_t line)
{
    return !cli_fail(CLI_FAILED,
                     "--output would overwrite or add to %s, whose line %zu is not a result that "
                     "--output wrote; name another file",
                     j->path, line);
}

static bool refuse_other_input(const cli_journal *j)
{
    return !cli_fail(CLI_FAILED,
                     "%s has results of another input, or of lines that have since changed or "
                     "moved; give --output another file",
                     j->path);
}

static bool take_lock(const cli_journal *j)
{
    double end = srv_seconds() + LOCK_WAIT_SECONDS;
    while (flock(fileno(j->file), LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return !cli_fail(CLI_FAILED, "cannot lock %s: %s; give --output another path", j->path,
                             strerror(errno));
        if (srv_seconds() > end)
            return !cli_fail(CLI_FAILED,
                             "another run is writing %s; wait for it, or give --output another "
                             "file",
                             j->path);
        usleep(20000);
    }
    return true;
}

/* What reading the file has found so far. */
typedef struct scan {
    size_t line;
    uint64_t hash_sum;
    bool lacks_line_end;
} scan;

static bool take_result(cli_journal *j, scan *s, const json_t *result)
{
    const json_t *index_value = json_object_get(result, "index");
    const char *fingerprint = json_string_value(json_object_get(result, "fingerprint"));
    if (!json_is_integer(index_value) || !fingerprint)
        return refuse_foreign(j, s->line);
    char *rest;
    unsigned long version = strtoul(fingerprint, &rest, 10);
    if (version > VERSION && *rest == '-')
        return !cli_fail(CLI_FAILED,
                         "%s has results in format %lu, from a newer Tandem; go on with that one",
                         j->path, version);
    if (version != VERSION || strlen(rest) != strlen("-01234567-0123456789abcdef"))
        return refuse_foreign(j, s->line);
    if (strtoul(rest + 1, &rest, 16) != j->settings)
        return !cli_fail(CLI_FAILED,
                         "%s has results of another model, or of other sampling or template flags; "
                         "repeat the first command, or give --output another file",
                         j->path);

    size_t index = (size_t)json_integer_value(index_value);
    if (index >= j->request_count)
        return refuse_other_input(j);
    if (cli_journal_has(j, index))
        return !cli_fail(CLI_FAILED, "%s: line %zu is a second result for index %zu; remove one",
                         j->path, s->line, index);
    j->is_done[index / 8] |= (uint8_t)(1U << index % 8);
    j->done++;
    const json_t *status = json_object_get(json_object_get(result, "response"), "status_code");
    if (json_is_string(json_object_get(result, "error")) || json_integer_value(status) >= 400)
        j->failed++;
    s->hash_sum += strtoull(*rest ? rest + 1 : rest, NULL, 16);
    return true;
}

/* Whether the text is how a result starts. It ends at any NUL, which a power cut may leave. */
static bool is_fragment(const char *text)
{
    size_t length = strlen(text), before = strlen(BEFORE_INDEX);
    if (length <= before)
        return strncmp(text, BEFORE_INDEX, length) == 0;
    const char *after = text + before + strspn(text + before, "0123456789");
    return strncmp(text, BEFORE_INDEX, before) == 0 &&
           strncmp(after, AFTER_INDEX, strnlen(after, strlen(AFTER_INDEX))) == 0;
}

static bool take_line(cli_journal *j, scan *s, const char *text, size_t size)
{
    s->line++;
    bool has_line_end = text[size - 1] == '\n';
    json_error_t syntax;
    json_t *result = json_loadb(text, size, JSON_ALLOW_NUL, &syntax);
    if (!result && json_error_code(&syntax) == json_error_out_of_memory)
        cli_out_of_memory();
    if (!result && !has_line_end && is_fragment(text))
        return true;
    bool is_taken = strspn(text, " \t\r\n") == size || take_result(j, s, result);
    json_decref(result);
    j->size += (off_t)size;
    s->lacks_line_end = !has_line_end;
    return is_taken;
}

static bool read_results(cli_journal *j, scan *s)
{
    /* A model's first "line" could take gigabytes. */
    int first = getc(j->file);
    if (first != EOF && first != '{')
        return refuse_foreign(j, 1);
    rewind(j->file);

    char *text = NULL;
    size_t capacity = 0;
    bool is_sound = true;
    for (ssize_t size; is_sound && (size = getline(&text, &capacity, j->file)) > 0;)
        is_sound = take_line(j, s, text, (size_t)size);
    free(text);
    return is_sound &&
           (feof(j->file) || !cli_fail(CLI_FAILED, "cannot read %s: %s", j->path, strerror(errno)));
}

static bool check_input(const cli_journal *j, const scan *s, cli_lines *input)
{
    uint64_t sum = 0;
    cli_text line;
    for (size_t index = 0; j->done && cli_lines_next(input, &line); index++) {
        if (cli_journal_has(j, index))
            sum += cli_journal_hash(index, line);
    }
    return cli_lines_rewind(input) && (sum == s->hash_sum || refuse_other_input(j));
}

static bool append_whole(cli_journal *j, const char *data, size_t size)
{
    for (size_t at = 0; at < size;) {
        ssize_t written = write(fileno(j->file), data + at, size - at);
        if (written < 0) {
            int cause = errno;
            if (ftruncate(fileno(j->file), j->size) == 0) /* else the next run drops the fragment */
                errno = cause;
            return false;
        }
        at += (size_t)written;
    }
    j->size += (off_t)size;
    j->is_dirty = true;
    return true;
}

bool cli_journal_open(cli_journal *out, const cli_options *options, cli_lines *input, size_t count)
{
    *out = (cli_journal){.path = options->output,
                         .settings = cli_settings_hash(options),
                         .request_count = count,
                         .is_done = cli_calloc(count / 8 + 1, 1)};
    struct stat info;
    if (stat(out->path, &info) == 0 && !S_ISREG(info.st_mode))
        return !cli_fail(CLI_FAILED,
                         "cannot write %s: not a regular file; give --output one, or leave it out "
                         "to write to stdout",
                         out->path);
    if (!cli_output_check_unshared("--output", out->path) ||
        !cli_output_check_apart("--output", out->path, "--input", options->input))
        return false;
    signal(SIGXFSZ, SIG_IGN); /* a limit on a file's size is then an error, as a full disk is */
    out->file = fopen(out->path, "a+e");
    if (!out->file)
        return fail_to_write(out);

    scan s = {0};
    if (!cli_output_check_apart("--stats", options->stats, "--output", out->path) ||
        !cli_output_check_apart("--trace", options->engine.params.trace_path, "--output",
                                out->path) ||
        !take_lock(out) || !read_results(out, &s) || !check_input(out, &s, input))
        return false;
    bool has_fragment = ftello(out->file) > out->size;
    if ((has_fragment && ftruncate(fileno(out->file), out->size) != 0) ||
        (s.lacks_line_end && !append_whole(out, "\n", 1)))
        return fail_to_write(out);
    return true;
}

void cli_journal_close(cli_journal *journal)
{
    if (journal->file)
        fclose(journal->file);
    free(journal->is_done);
    *journal = (cli_journal){0};
}

bool cli_journal_append(cli_journal *journal, size_t index, uint64_t hash, const char *members)
{
    cli_text line = {0};
    srv_print(&line, BEFORE_INDEX "%zu" AFTER_INDEX "%d-%08" PRIx32 "-%016" PRIx64 "\", %s}\n",
              index, VERSION, journal->settings, hash, members);
    bool is_written = append_whole(journal, line.data, line.size);
    int cause = errno;
    free(line.data);
    errno = cause;
    return is_written;
}

bool cli_journal_sync(cli_journal *journal, bool is_now)
{
    if (!journal->is_dirty || (!is_now && srv_seconds() < journal->synced + 1))
        return true;
    bool is_stored = fdatasync(fileno(journal->file)) == 0;
    journal->is_dirty = false;
    journal->synced = srv_seconds();
    return is_stored;
}
