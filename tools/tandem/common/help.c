#include "common/help.h"

#include <stdio.h>
#include <string.h>

#define USAGE_COLUMNS 27
#define HELP_COLUMNS 70 /* so that a line has at most 100 */

/* Of the first line, which ends before a space if the help does not fit. */
static int line_length(const char *help)
{
    const char *space = strlen(help) > HELP_COLUMNS ? memrchr(help, ' ', HELP_COLUMNS + 1) : NULL;
    return (int)(space ? (size_t)(space - help) : strlen(help));
}

static void print_flag(const char *name, const char *value_name, const char *help)
{
    char usage[64];
    snprintf(usage, sizeof(usage), "%s %s", name, value_name ? value_name : "");
    do {
        int length = line_length(help);
        printf("  %-*s %.*s\n", USAGE_COLUMNS, usage, length, help);
        help += (size_t)length + strspn(help + length, " ");
        usage[0] = '\0';
    } while (*help);
}

/* Those of every table that stand under the heading; with "", under none. */
static void print_flags_under(const cli_flag_group *groups, const char *heading)
{
    for (const cli_flag_group *group = groups; group->flags; group++) {
        const char *current = "";
        for (const cli_flag *f = group->flags; f->name; f++) {
            if (cli_is_heading(f))
                current = f->help;
            else if (strcmp(current, heading) == 0)
                print_flag(f->name, f->value_name, f->help);
        }
    }
}

static const cli_flag *first_heading(const cli_flag_group *groups, const char *heading)
{
    for (const cli_flag_group *group = groups; group->flags; group++) {
        for (const cli_flag *f = group->flags; f->name; f++) {
            if (cli_is_heading(f) && strcmp(f->help, heading) == 0)
                return f;
        }
    }
    return NULL;
}

void cli_print_help(const cli_command *command, const cli_flag_group *groups)
{
    printf("Usage: tandem %s [FLAGS]%s%s\n%s. Defaults are in brackets.\n\n", command->name,
           *command->operands ? " " : "", command->operands, command->summary);
    print_flags_under(groups, "");
    print_flag("--help", NULL, "print this; also -h");
    for (const cli_flag_group *group = groups; group->flags; group++) {
        for (const cli_flag *f = group->flags; f->name; f++) {
            if (cli_is_heading(f) && first_heading(groups, f->help) == f) {
                printf("\n%s:\n", f->help);
                print_flags_under(groups, f->help);
            }
        }
    }
    printf("\n%s", command->details);
}
