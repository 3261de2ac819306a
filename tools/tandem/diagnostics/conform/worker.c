#include "diagnostics/conform/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/backends.h"
#include "os/thread.h"

/* A process that is stuck inside a GPU driver may outlive SIGKILL; it is then left behind. */
#define KILL_SECONDS 5.0

typedef struct child {
    pid_t pid; /* 0 in the child itself, and once it is gone */
    int pipe;
} child;

static uint64_t deadline_in(double seconds)
{
    return td_deadline_ns((uint64_t)(seconds * 1e9));
}

/* Returns in both processes. What a driver prints goes to stderr, since stdout is the report. */
static tandem_status start_child(child *c, tandem_error *err)
{
    int ends[2];
    pid_t parent = getpid();
    fflush(NULL);
    if (pipe2(ends, O_CLOEXEC))
        return td_fail(err, TANDEM_E_IO, "cannot make a pipe: %s", strerror(errno));
    c->pid = fork();
    if (c->pid < 0) {
        td_error_set(err, TANDEM_E_IO, "cannot start a worker: %s", strerror(errno));
        close(ends[0]);
        close(ends[1]);
        c->pid = 0;
        return TANDEM_E_IO;
    }
    c->pipe = ends[c->pid == 0];
    close(ends[c->pid != 0]);
    if (c->pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent ||
                        dup2(STDERR_FILENO, STDOUT_FILENO) < 0))
        _exit(EXIT_FAILURE);
    return TANDEM_OK;
}

static void send_to_parent(const child *c, const void *data, size_t size)
{
    for (size_t sent = 0; sent < size;) {
        ssize_t count = write(c->pipe, (const char *)data + sent, size - sent);
        if (count < 0 && errno != EINTR)
            _exit(EXIT_FAILURE);
        sent += count > 0 ? (size_t)count : 0;
    }
}

/* False if the child closes the pipe first, or the deadline passes. */
static bool receive(const child *c, void *data, size_t size, uint64_t deadline_ns)
{
    for (size_t got = 0; got < size;) {
        uint64_t now_ns = td_now_ns();
        struct pollfd wanted = {c->pipe, POLLIN, 0};
        if (now_ns >= deadline_ns)
            return false;
        if (poll(&wanted, 1, (int)TD_MIN((deadline_ns - now_ns) / 1000000 + 1, 1000)) <= 0)
            continue;
        ssize_t count = read(c->pipe, (char *)data + got, size - got);
        if (count == 0 || (count < 0 && errno != EINTR))
            return false;
        got += count > 0 ? (size_t)count : 0;
    }
    return true;
}

static bool reap(pid_t pid, uint64_t deadline_ns, int *status)
{
    for (;; usleep(1000)) {
        pid_t ended = waitpid(pid, status, WNOHANG);
        if (ended > 0 || (ended < 0 && errno == ECHILD))
            return true;
        if (td_now_ns() >= deadline_ns)
            return false;
    }
}

/* Fails, saying how the child ended, unless it `has_answered` and exits cleanly in time. */
static tandem_status end_child(child *c, bool has_answered, uint64_t deadline_ns, double seconds,
                               tandem_error *err)
{
    int status = 0;
    bool in_time = reap(c->pid, deadline_ns, &status);
    if (!in_time) {
        kill(c->pid, SIGKILL);
        reap(c->pid, deadline_in(KILL_SECONDS), &status);
    }
    close(c->pipe);
    c->pid = 0;
    if (!in_time)
        return td_fail(err, TANDEM_E_TIMEOUT, "hung: no answer within %g s (see --timeout)",
                       seconds);
    if (WIFSIGNALED(status))
        return td_fail(err, TANDEM_E_DEVICE, "crashed: %s", strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) || !has_answered)
        return td_fail(err, TANDEM_E_DEVICE, "the worker exited with status %d",
                       WEXITSTATUS(status));
    return TANDEM_OK;
}

tandem_status conform_find_device(const char *name, double seconds, td_device_info *out,
                                  tandem_error *err)
{
    struct {
        td_device_info info;
        tandem_error err;
    } answer = {0};
    child c;
    TD_TRY(start_child(&c, err));
    if (!c.pid) {
        td_device_choose(name, &answer.info, &answer.err);
        send_to_parent(&c, &answer, sizeof(answer));
        _exit(EXIT_SUCCESS);
    }
    uint64_t deadline_ns = deadline_in(seconds);
    bool has_answered = receive(&c, &answer, sizeof(answer), deadline_ns);
    tandem_status status = end_child(&c, has_answered, deadline_ns, seconds, err);
    if (status)
        return td_context(err, status, "listing the devices");
    *out = answer.info;
    if (answer.err.status)
        return td_fail(err, answer.err.status, "%s", answer.err.message);
    return TANDEM_OK;
}

/* After a failed call the driver's state is unknown, and CUDA's errors stick to the process. */
static bool ends_worker(const conform_suite *suite, size_t index, const td_outcome *outcome)
{
    return index + 1 == suite->count || outcome->verdict == TD_VERDICT_ERROR;
}

static _Noreturn void work(const conform_run *run, const child *self, size_t index)
{
    const conform_suite *suite = run->suite;
    for (td_device *dev = NULL;; index++) {
        const conform_case *c = &suite->cases[index];
        td_outcome outcome = {TD_VERDICT_ERROR};
        if (dev || !td_device_open(&suite->setups[c->setup].info, &dev, &outcome.why))
            td_fixture_try(dev, conform_case_seed(c, run->seed), c->play, c->scene, &outcome);
        bool is_last = ends_worker(suite, index, &outcome);
        if (is_last || c[1].setup != c->setup) {
            td_device_close(dev);
            dev = NULL;
        }
        send_to_parent(self, &outcome, sizeof(outcome));
        if (is_last)
            exit(EXIT_SUCCESS);
    }
}

static void run_case(const conform_run *run, child *worker, size_t index, td_outcome *outcome)
{
    *outcome = (td_outcome){TD_VERDICT_ERROR};
    if (!worker->pid && start_child(worker, &outcome->why))
        return;
    if (!worker->pid)
        work(run, worker, index);

    uint64_t deadline_ns = deadline_in(run->case_seconds);
    bool has_answered = receive(worker, outcome, sizeof(*outcome), deadline_ns);
    if (has_answered && !ends_worker(run->suite, index, outcome))
        return;
    tandem_error how;
    if (end_child(worker, has_answered, deadline_ns, run->case_seconds, &how) &&
        (!has_answered || outcome->verdict == TD_VERDICT_RIGHT))
        *outcome = (td_outcome){TD_VERDICT_ERROR, .why = how};
}

bool conform_run_cases(const conform_run *run)
{
    uint64_t end_ns = run->total_seconds > 0 ? deadline_in(run->total_seconds) : TD_FOREVER;
    child worker = {0};
    bool in_time = true;
    for (size_t index = 0; index < run->suite->count; index++) {
        uint64_t start_ns = td_now_ns();
        conform_result result = {{TD_VERDICT_SKIPPED, .why.message = "the time limit was reached"}};
        in_time = start_ns < end_ns;
        if (in_time)
            run_case(run, &worker, index, &result.outcome);
        result.seconds = (double)(td_now_ns() - start_ns) * 1e-9;
        run->report(run->user, index, &result);
    }
    if (worker.pid)
        end_child(&worker, false, 0, 0, NULL);
    return in_time;
}
