#include "common/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

/* Any thread may get a signal. */
static atomic_bool is_interrupted, must_quit;

static void on_signal(int number)
{
    atomic_store(number == SIGINT ? &is_interrupted : &must_quit, true);
}

void cli_catch_signals(bool catches)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof(numbers) / sizeof(numbers[0]); i++) {
        struct sigaction action = {.sa_handler = catches ? on_signal : SIG_DFL,
                                   .sa_flags = SA_RESTART},
                         before;
        if (sigaction(numbers[i], NULL, &before) == 0 &&
            (numbers[i] != SIGHUP || before.sa_handler != SIG_IGN)) /* under nohup(1) */
            sigaction(numbers[i], &action, NULL);
    }
}

bool cli_take_interrupt(void)
{
    return atomic_exchange(&is_interrupted, false);
}

bool cli_must_quit(void)
{
    return atomic_load(&must_quit);
}
