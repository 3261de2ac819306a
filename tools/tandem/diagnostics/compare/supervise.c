#include "diagnostics/compare/supervise.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/thread.h"

#define POLL_MICROSECONDS 5000U

static _Noreturn void be_child(const compare_comparison *c, pid_t parent)
{
    /* What a driver prints goes to stderr, since stdout is the report. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent ||
        dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        _exit(EXIT_FAILURE);
    exit(compare_comparison_run(c, &c->results->failure) ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* A child that is stuck inside a driver may outlive SIGKILL, so nobody waits for it. */
static tandem_status await_child(const compare_supervisor *s, const compare_comparison *c,
                                 pid_t child, tandem_error *err)
{
    compare_results *results = c->results;
    int status = 0;
    for (; waitpid(child, &status, WNOHANG) == 0; usleep(POLL_MICROSECONDS)) {
        s->report(s->user, results->final_ops);
        uint64_t since_ns = results->running.since_ns;
        if (since_ns && (double)(td_now_ns() - since_ns) > s->hang_seconds * 1e9) {
            kill(child, SIGKILL);
            return td_fail(err, TANDEM_E_TIMEOUT,
                           "the device hung for %g s; if it is only slow, raise --timeout",
                           s->hang_seconds);
        }
    }
    if (WIFSIGNALED(status))
        return td_fail(err, TANDEM_E_DEVICE, "the process crashed: %s",
                       strsignal(WTERMSIG(status)));
    if (results->failure.status)
        return td_fail(err, results->failure.status, "%s", results->failure.message);
    if (WEXITSTATUS(status))
        return td_fail(err, TANDEM_E_DEVICE, "the process ended with status %d",
                       WEXITSTATUS(status));
    return TANDEM_OK;
}

static tandem_status attempt(const compare_supervisor *s, const compare_comparison *c,
                             tandem_error *err)
{
    pid_t parent = getpid();
    c->results->running.since_ns = 0;
    c->results->failure.status = TANDEM_OK;
    fflush(NULL);
    pid_t child = fork();
    if (child < 0)
        return td_fail(err, TANDEM_E_IO, "cannot start a worker: %s", strerror(errno));
    if (child == 0)
        be_child(c, parent);
    return await_child(s, c, child, err);
}

/* Whether the child came to its end in a program on the device under test. */
static bool ends_in_a_program(const compare_supervisor *s, const compare_comparison *c,
                              tandem_error *why)
{
    return attempt(s, c, why) && c->results->running.since_ns;
}

/* One of the program's ops ended the child. It is run again, an op longer each time, and the op
 * that it then ends at is also tried alone. */
static void find_culprit(const compare_supervisor *s, const compare_comparison *c)
{
    compare_results *results = c->results;
    compare_comparison again = *c;
    again.only = results->running.range;
    again.grows = true;
    tandem_error why, unused;
    if (compare_diverges_by(results, again.only.first) || !ends_in_a_program(s, &again, &why))
        return;
    compare_range range = results->running.range;
    if (compare_diverges_by(results, range.last))
        return;

    again.only.first = again.only.last = range.last;
    if (c->narrows && range.first < range.last && ends_in_a_program(s, &again, &unused))
        range = again.only;
    compare_finding *finding = compare_finding_of(results, range.step->index, range.last);
    *finding =
        (compare_finding){.is_made = true, .error = -1, .outcome = {TD_VERDICT_ERROR, .why = why}};
    results->first = (compare_divergence){range.last, *finding, range};
    results->has_divergence = true;
}

tandem_status compare_supervise(const compare_supervisor *supervisor, const compare_comparison *c,
                                tandem_error *err)
{
    tandem_status status = attempt(supervisor, c, err);
    if (status && c->results->running.since_ns) {
        compare_range range = c->results->running.range;
        td_error_prefix(err, "at --only %s:%u-%u", range.step->name, range.first, range.last);
        find_culprit(supervisor, c);
    }
    supervisor->report(supervisor->user, c->script->op_count);
    return status;
}
