/* The command line. A command lists its flags in tables, from which parsing and help both come. */
#ifndef TD_COMMON_FLAGS_H
#define TD_COMMON_FLAGS_H

#include <stdbool.h>
#include <stddef.h>

#define CLI_MANY 16777216

typedef struct cli_flag cli_flag;

/* Stores a flag's value in `field`. Returns NULL, or what the value should have been, for which
 * it may use `wanted`. */
typedef const char *cli_store_fn(const cli_flag *flag, const char *value, void *field,
                                 char wanted[96]);

/* A table of these ends with {0}. */
struct cli_flag {
    const char *name, *value_name; /* without a value's name, it is a switch */
    cli_store_fn *store;
    size_t offset;
    double min, max;
    const char *help;
};

/* A row that heads the table's next flags in the help. Tables may share a heading. */
#define CLI_HEADING(text)               \
    {                                   \
        "", NULL, NULL, 0, 0, 0, (text) \
    }

static inline bool cli_is_heading(const cli_flag *row)
{
    return !*row->name;
}

cli_store_fn cli_store_switch; /* bool */
cli_store_fn cli_store_text;   /* const char *, into argv */
cli_store_fn cli_store_u32;    /* from min to max, as are the next two */
cli_store_fn cli_store_u64;
cli_store_fn cli_store_float;
cli_store_fn cli_store_size;    /* uint64_t bytes, from 512M, 6GiB and the like */
cli_store_fn cli_store_seconds; /* double, from 500ms, 2s, 10m or 1h */

typedef struct cli_command {
    const char *name;

    /* Such as "MODEL FILE". One in brackets may be left out. A last one that ends in "..." may be
     * repeated, so cli_parse() then needs room for `argc` of them. */
    const char *operands;
    const char *summary, *details;
    int (*main)(int argc, char **argv); /* `argv` starts after the name; gives the exit status */
} cli_command;

/* A table, and the struct that its offsets are in. A list of these ends with {0}. */
typedef struct cli_flag_group {
    const cli_flag *flags;
    void *values;
} cli_flag_group;

/* Fills the groups' values, and `operands` in the order of the command's. False if the command
 * is over, with *status: after printing the help, or saying what is wrong. */
bool cli_parse(const cli_command *command, const cli_flag_group *groups, int argc, char **argv,
               const char **operands, int *status);

#endif
