#include "disk/entry.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define OWN_FOLDER "tandem-prompts"
#define UNFINISHED "tandem-writing"
#define SUFFIX ".kv"
#define KEY_DIGITS (2 * sizeof(td_digest))
#define NS_PER_SECOND 1000000000U

static const td_disk_entry_file header = {{'T', 'A', 'N', 'D', 'E', 'M', 'K', 'V'},
                                          .version = TD_DISK_ENTRY_VERSION};

tandem_status td_disk_folder_in(const char *given, td_path *out, tandem_error *err)
{
    td_path here = {"/"};
    if (given[0] != '/' && !getcwd(here.text, sizeof(here.text)))
        return td_fail(err, TANDEM_E_IO, "%s: %s", given, strerror(errno));
    *out = td_path_join(td_path_join(here.text, given + strspn(given, "/")).text, OWN_FOLDER);
    if (strlen(out->text) + 1 == sizeof(out->text))
        return td_fail(err, TANDEM_E_INVALID, "the path in " TD_PARAM(prompt_cache) " is too long");
    return TANDEM_OK;
}

static bool make_private(int folder)
{
    struct stat info;
    if (fstat(folder, &info) != 0)
        return false;
    if (info.st_uid != geteuid()) {
        errno = EPERM;
        return false;
    }
    return (info.st_mode & (S_IRWXG | S_IRWXO)) == 0 || fchmod(folder, S_IRWXU) == 0;
}

int td_disk_folder_open(const char *path)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0 || make_private(folder))
        return folder;
    int cause = errno;
    close(folder);
    errno = cause;
    return -1;
}

int td_disk_folder_make(const char *path)
{
    int folder = td_disk_folder_open(path);
    if (folder >= 0 || errno != ENOENT)
        return folder;
    td_path above = td_path_join(path, "");
    for (char *slash = strchr(above.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (!td_path_exists(above.text) && mkdir(above.text, S_IRWXU) != 0 && errno != EEXIST)
            return -1;
        *slash = '/';
    }
    return td_disk_folder_open(path);
}

uint64_t td_wall_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

typedef struct entry_name {
    char text[KEY_DIGITS + sizeof(SUFFIX)];
} entry_name;

static entry_name name_of(const td_digest *key)
{
    entry_name name;
    sodium_bin2hex(name.text, sizeof(name.text), key->bytes, sizeof(key->bytes));
    memcpy(name.text + KEY_DIGITS, SUFFIX, sizeof(SUFFIX));
    return name;
}

bool td_disk_entry_key_of(const char *name, td_digest *out)
{
    return strspn(name, "0123456789abcdef") == KEY_DIGITS &&
           strcmp(name + KEY_DIGITS, SUFFIX) == 0 &&
           sodium_hex2bin(out->bytes, sizeof(out->bytes), name, KEY_DIGITS, NULL, NULL, NULL) == 0;
}

static bool set_used(int folder, const char *name, uint64_t used_ns)
{
    struct timespec used = {(time_t)(used_ns / NS_PER_SECOND), (long)(used_ns % NS_PER_SECOND)};
    return utimensat(folder, name, (struct timespec[]){used, used}, AT_SYMLINK_NOFOLLOW) == 0;
}

bool td_disk_entry_touch(int folder, const td_digest *key, uint64_t used_ns)
{
    return set_used(folder, name_of(key).text, used_ns);
}

bool td_disk_entry_remove(int folder, const td_digest *key)
{
    return unlinkat(folder, name_of(key).text, 0) == 0 || errno == ENOENT;
}

static bool is_intact(const td_digest *key, const td_disk_entry_file *file, size_t size)
{
    return memcmp(file, &header, offsetof(td_disk_entry_file, tag)) == 0 &&
           crypto_onetimeauth_verify(file->tag, file->bytes, size, key->bytes) == 0;
}

td_disk_entry_outcome td_disk_entry_read(int folder, const td_digest *key, td_disk_entry_file *file,
                                         size_t size)
{
    /* Without O_NONBLOCK, opening a named pipe would hang. */
    int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    td_file opened = {.descriptor = openat(folder, name_of(key).text, flags)};
    if (opened.descriptor < 0)
        return TD_DISK_ENTRY_MISSING;
    struct stat info;
    bool is_file = fstat(opened.descriptor, &info) == 0 && S_ISREG(info.st_mode);
    bool is_whole = is_file && (uint64_t)info.st_size == sizeof(*file) + size &&
                    td_file_read(&opened, 0, file, sizeof(*file) + size, NULL) == TANDEM_OK;
    close(opened.descriptor);
    if (!is_file)
        return TD_DISK_ENTRY_MISSING;
    if (is_whole && is_intact(key, file, size))
        return TD_DISK_ENTRY_READ;
    td_disk_entry_remove(folder, key);
    return TD_DISK_ENTRY_DAMAGED;
}

void td_disk_entry_remove_unfinished(int folder)
{
    unlinkat(folder, UNFINISHED, 0);
}

bool td_disk_entry_write(int folder, const td_digest *key, td_disk_entry_file *file, size_t size,
                         uint64_t used_ns)
{
    *file = header;
    crypto_onetimeauth(file->tag, file->bytes, size, key->bytes);
    td_disk_entry_remove_unfinished(folder);
    int descriptor =
        openat(folder, UNFINISHED, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (descriptor < 0)
        return false;
    bool is_written = td_write_all(descriptor, file, sizeof(*file) + size);
    if (close(descriptor) == 0 && is_written && set_used(folder, UNFINISHED, used_ns) &&
        renameat(folder, UNFINISHED, folder, name_of(key).text) == 0)
        return true;
    td_disk_entry_remove_unfinished(folder);
    return false;
}
