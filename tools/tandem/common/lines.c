#include "common/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/cli.h"

FILE *cli_scratch_open(void)
{
    const char *folder = getenv("TMPDIR");
    if (!folder || !*folder)
        folder = "/tmp";
    char path[4096];
    snprintf(path, sizeof(path), "%s/tandem-XXXXXX", folder);
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0)
        unlink(path);
    else /* a container may have no folder to write in */
        descriptor = memfd_create("tandem", MFD_CLOEXEC);
    FILE *file = descriptor >= 0 ? fdopen(descriptor, "w+") : NULL;
    if (!file)
        cli_fail(CLI_FAILED, "cannot make a scratch file: %s", strerror(errno));
    return file;
}

static bool fail_to_read(const cli_lines *lines, const char *cause)
{
    return !cli_fail(CLI_FAILED, "cannot read %s: %s", lines->name, cause);
}

static bool can_read_in_place(cli_lines *lines)
{
    struct stat info;
    if (fstat(fileno(lines->file), &info) != 0 || !S_ISREG(info.st_mode))
        return false;
    char first[4];
    lines->start = ftello(lines->file);
    ssize_t size = pread(fileno(lines->file), first, sizeof(first), lines->start);
    return size >= 0 && cli_may_be_utf8(first, (size_t)size);
}

static bool move_to_scratch(cli_lines *lines)
{
    FILE *scratch = cli_scratch_open();
    if (!scratch)
        return false;
    const char *fault = cli_copy_as_utf8(lines->file, scratch);
    if (lines->file != stdin)
        fclose(lines->file);
    lines->file = scratch;
    lines->start = 0;
    if (ferror(scratch))
        return !cli_fail(CLI_FAILED,
                         "cannot copy %s to a scratch file: %s; set TMPDIR to another folder",
                         lines->name, fault);
    return !fault || fail_to_read(lines, fault);
}

bool cli_lines_open(cli_lines *out, const char *path)
{
    bool is_stdin = strcmp(path, "-") == 0;
    *out = (cli_lines){.name = is_stdin ? "the standard input" : path,
                       .file = is_stdin ? stdin : fopen(path, "rbe")};
    if (!out->file)
        return !cli_fail(CLI_FAILED, "%s: %s; check the path", path, strerror(errno));
    if ((!can_read_in_place(out) && !move_to_scratch(out)) || !cli_lines_rewind(out))
        return false;

    int c = 0;
    while (c != '\n' && c != EOF)
        c = getc(out->file);
    out->line_end = c == '\n' ? '\n' : '\r';
    return cli_lines_rewind(out);
}

void cli_lines_close(cli_lines *lines)
{
    if (lines->file && lines->file != stdin)
        fclose(lines->file);
    free(lines->buffer);
    *lines = (cli_lines){0};
}

bool cli_lines_next(cli_lines *lines, cli_text *line)
{
    ssize_t got;
    while ((got = getdelim(&lines->buffer, &lines->capacity, lines->line_end, lines->file)) > 0) {
        lines->number++;
        /* Files that were joined have a mark at the start of each. */
        size_t mark = cli_bom_bytes(lines->buffer, (size_t)got);
        *line = (cli_text){lines->buffer + mark, (size_t)got - mark};
        while (line->size &&
               (line->data[line->size - 1] == '\n' || line->data[line->size - 1] == '\r'))
            line->data[--line->size] = '\0';
        if (strspn(line->data, " \t\f\r") < line->size)
            return true;
    }
    if (!feof(lines->file) && errno == ENOMEM)
        cli_out_of_memory();
    return false;
}

bool cli_lines_rewind(cli_lines *lines)
{
    lines->number = 0;
    return (!ferror(lines->file) && fseeko(lines->file, lines->start, SEEK_SET) == 0) ||
           fail_to_read(lines, strerror(errno));
}
