/* What the commands share. Results go to stdout, and everything else to stderr. */
#ifndef TD_COMMON_CLI_H
#define TD_COMMON_CLI_H

#include "common/flags.h"
#include "tandem/tandem.h"

enum {
    CLI_DONE = 0,
    CLI_FAILED = 1,
    CLI_USAGE = 2
};

extern const cli_command cli_run_command;
extern const cli_command cli_embed_command;
extern const cli_command cli_serve_command;
extern const cli_command cli_pull_command;
extern const cli_command cli_list_command;
extern const cli_command cli_rm_command;
extern const cli_command cli_devices_command;
extern const cli_command cli_plan_command;
extern const cli_command cli_profile_command;
extern const cli_command cli_bench_command;
extern const cli_command cli_simulate_command;
extern const cli_command cli_conform_command;
extern const cli_command cli_compare_command;
extern const cli_command cli_kernels_command;
extern const cli_command cli_cpu_kernels_command;
extern const cli_command cli_random_model_command;
extern const cli_command cli_perplexity_command;
extern const cli_command cli_tokenize_command;
extern const cli_command cli_template_command;

/* Prints "tandem: ..." and a newline, and returns `status`. */
__attribute__((format(printf, 2, 3))) int cli_fail(int status, const char *format, ...);

/* For an engine that could not be created: a bad parameter is a bad flag. */
int cli_fail_engine(const tandem_error *err);

/* The engine's log. Notes appear only on a terminal. */
tandem_log_fn cli_log;

/* These end the command if memory runs out. */
void *cli_calloc(size_t count, size_t size);
void *cli_realloc(void *memory, size_t size);
_Noreturn void cli_out_of_memory(void);

#endif
