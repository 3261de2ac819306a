#include "os/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"

tandem_status td_file_open(const char *path, td_file **out, tandem_error *err)
{
    *out = NULL;
    /* Without O_NONBLOCK, opening a named pipe would hang. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return td_fail(err, TANDEM_E_IO, "%s: %s; check the %s", path, strerror(errno),
                       errno == EACCES ? "permissions" : "path");

    struct stat info;
    if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode)) {
        close(descriptor);
        return td_fail(err, TANDEM_E_IO, "%s: not a regular file; check the path", path);
    }
    td_file *file = td_zalloc(sizeof(*file));
    if (!file) {
        close(descriptor);
        return td_fail_no_memory(err);
    }
    file->descriptor = descriptor;
    file->size = (uint64_t)info.st_size;
    snprintf(file->path, sizeof(file->path), "%s", path);
    *out = file;
    return TANDEM_OK;
}

tandem_status td_file_open_from(const tandem_file_source *source, const char *path, td_file **out,
                                tandem_error *err)
{
    *out = NULL;
    uint64_t size;
    TD_TRY(source->measure(source->context, path, &size, err));
    td_file *file = *out = td_zalloc(sizeof(*file));
    if (!file)
        return td_fail_no_memory(err);
    *file = (td_file){.descriptor = -1, .source = source, .size = size};
    snprintf(file->path, sizeof(file->path), "%s", path);
    return TANDEM_OK;
}

void td_file_close(td_file *file)
{
    if (!file)
        return;
    if (file->descriptor >= 0)
        close(file->descriptor);
    td_free(file);
}

tandem_status td_file_read(const td_file *file, uint64_t offset, void *out, size_t size,
                           tandem_error *err)
{
    if (file->source && size)
        return file->source->read(file->source->context, file->path, offset, out, size, err);
    if (file->descriptor < 0 && size)
        return td_fail(err, TANDEM_E_INVALID,
                       "%s: only its header was read; fetch it, and use tandem_model_open()",
                       file->path);
    for (size_t done = 0; done < size;) {
        ssize_t got =
            pread(file->descriptor, (char *)out + done, size - done, (off_t)(offset + done));
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return td_fail(err, TANDEM_E_IO, "%s: %s", file->path, strerror(errno));
        if (got == 0)
            return td_fail(err, TANDEM_E_IO, "%s: the file shrank while it was in use", file->path);
        done += (size_t)got;
    }
    return TANDEM_OK;
}

static tandem_status read_whole(const td_file *file, uint64_t max_bytes, char **out,
                                tandem_error *err)
{
    if (file->size > max_bytes)
        return td_fail(err, TANDEM_E_FORMAT, "%s: its %s are over the limit of %s for such a file",
                       file->path, td_size(file->size).text, td_size(max_bytes).text);
    *out = td_zalloc(file->size + 1);
    if (!*out)
        return td_fail_no_memory(err);
    return td_file_read(file, 0, *out, file->size, err);
}

tandem_status td_file_read_all(const char *path, uint64_t max_bytes, char **out, size_t *out_size,
                               tandem_error *err)
{
    *out = NULL;
    td_file *file;
    TD_TRY(td_file_open(path, &file, err));
    *out_size = file->size;
    tandem_status status = read_whole(file, max_bytes, out, err);
    td_file_close(file);
    if (status) {
        td_free(*out);
        *out = NULL;
    }
    return status;
}

bool td_write_all(int descriptor, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t wrote = write(descriptor, (const char *)data + done, size - done);
        if (wrote < 0 && errno != EINTR)
            return false;
        done += wrote < 0 ? 0 : (size_t)wrote;
    }
    return true;
}

bool td_path_exists(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0;
}

bool td_path_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool td_folder_list(const char *folder, void (*take)(void *user, const char *name), void *user)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return false;
    for (const struct dirent *entry; (entry = readdir(entries));)
        take(user, entry->d_name);
    closedir(entries);
    return true;
}

td_path td_path_join(const char *folder, const char *name)
{
    size_t length = strlen(folder);
    const char *slash = length && folder[length - 1] == '/' ? "" : "/";
    td_path path;
    snprintf(path.text, sizeof(path.text), "%s%s%s", folder, slash, name);
    return path;
}
