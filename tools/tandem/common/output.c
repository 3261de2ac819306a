#include "common/output.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/input.h"

/* The descriptor of stdout or stderr, if it leads to this file; else -1. */
static int stream_into(const struct stat *file)
{
    struct stat stream;
    for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
        if (fstat(descriptor, &stream) == 0 && stream.st_dev == file->st_dev &&
            stream.st_ino == file->st_ino)
            return descriptor;
    }
    return -1;
}

/* A file that cannot be read is of no known kind. */
static bool is_of_kind(const cli_output_kind *kind, const char *path)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return false;
    char start[1 << 16];
    size_t size = fread(start, 1, sizeof(start) - 1, file);
    start[size] = '\0';
    bool is_one = strncmp(start, kind->opening, strlen(kind->opening)) == 0 &&
                  strstr(start, kind->mark) != NULL;
    if (is_one && kind->is_one_line) {
        is_one = fseek(file, 0, SEEK_SET) == 0;
        for (int c = 0; c != '\n' && c != EOF;)
            c = getc(file);
        is_one = is_one && getc(file) == EOF;
    }
    fclose(file);
    return is_one;
}

FILE *cli_output_open(const cli_output_kind *kind, const char *path)
{
    struct stat info;
    bool exists = stat(path, &info) == 0;
    int stream = exists ? stream_into(&info) : -1;
    if (strcmp(path, "-") == 0)
        stream = STDOUT_FILENO;
    bool holds_data =
        exists && (S_ISBLK(info.st_mode) || (S_ISREG(info.st_mode) && info.st_size > 0));
    if (stream < 0 && holds_data && !is_of_kind(kind, path)) {
        cli_fail(CLI_FAILED, "%s would overwrite %s, which is not %s; name another file",
                 kind->flag, path, kind->noun);
        return NULL;
    }

    /* A copy of a descriptor shares its place in the file. One that is opened anew has its own, and
     * the two would write over each other. */
    FILE *file = stream < 0 ? fopen(path, "ae") : fdopen(fcntl(stream, F_DUPFD_CLOEXEC, 0), "w");
    if (!file)
        cli_fail(CLI_FAILED, "cannot write %s: %s; give %s another path", path, strerror(errno),
                 kind->flag);
    return file;
}

static bool fail_to_write(const char *path)
{
    return !cli_fail(CLI_FAILED, "cannot write %s: %s", path, strerror(errno));
}

static bool empty_if_unshared(FILE *file)
{
    struct stat info;
    return fstat(fileno(file), &info) != 0 || !S_ISREG(info.st_mode) || stream_into(&info) >= 0 ||
           ftruncate(fileno(file), 0) == 0;
}

bool cli_output_begin(FILE *file, const char *path)
{
    fflush(stdout);
    if (empty_if_unshared(file))
        return true;
    fail_to_write(path);
    fclose(file);
    return false;
}

bool cli_output_close(FILE *file, const char *path)
{
    if (fflush(file) == 0 && !ferror(file))
        return fclose(file) == 0 || fail_to_write(path);
    fail_to_write(path);
    empty_if_unshared(file); /* a fragment might not be known for its kind the next time */
    fclose(file);
    return false;
}

static bool is_regular(const char *path, struct stat *info)
{
    return path && stat(path, info) == 0 && S_ISREG(info->st_mode);
}

bool cli_output_check_unshared(const char *flag, const char *path)
{
    struct stat info;
    return !is_regular(path, &info) || stream_into(&info) < 0 ||
           !cli_fail(CLI_FAILED,
                     "%s would overwrite %s, where the command's own output goes; name another "
                     "file",
                     flag, path);
}

bool cli_output_check_apart(const char *flag, const char *path, const char *other_flag,
                            const char *other_path)
{
    struct stat info;
    return !is_regular(path, &info) || !cli_is_same_file(path, other_path) ||
           !cli_fail(CLI_FAILED, "%s would overwrite %s, which %s names too; name another file",
                     flag, path, other_flag);
}
