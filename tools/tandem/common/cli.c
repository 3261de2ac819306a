#include "common/cli.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/wording.h"

/* Room for a path and a message of the library. It is not allocated, since memory may be out. */
#define MAX_MESSAGE_BYTES 8192

int cli_fail(int status, const char *format, ...)
{
    char message[MAX_MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    cli_name_flags(message);
    fprintf(stderr, "tandem: %s\n", message);
    return status;
}

int cli_fail_engine(const tandem_error *err)
{
    return cli_fail(err->status == TANDEM_E_INVALID ? CLI_USAGE : CLI_FAILED, "%s", err->message);
}

void cli_log(void *user, tandem_log_level level, const char *message)
{
    (void)user;
    if (level == TANDEM_LOG_WARNING)
        fprintf(stderr, "tandem: warning: %s\n", cli_with_flags(message).text);
    else if (isatty(STDERR_FILENO))
        fprintf(stderr, "tandem: %s\n", cli_with_flags(message).text);
}

_Noreturn void cli_out_of_memory(void)
{
    fflush(stdout);
    _exit(cli_fail(CLI_FAILED, "out of memory; allow more, or give less input at once"));
}

void *cli_calloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        cli_out_of_memory();
    return memory;
}

void *cli_realloc(void *memory, size_t size)
{
    memory = realloc(memory, size);
    if (!memory)
        cli_out_of_memory();
    return memory;
}
