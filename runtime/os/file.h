/* Regular files. They are read, never mapped: a file that shrinks gives an error instead
 * of a signal, and its pages do not count towards the process. Every error names the file. */
#ifndef TD_OS_FILE_H
#define TD_OS_FILE_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "tandem/model.h"

#define TD_PATH_MAX 4096

typedef struct td_file {
    int descriptor;                   /* -1 if the file is not on disk */
    const tandem_file_source *source; /* of such a file, for as long as it can be read */
    uint64_t size;
    char path[TD_PATH_MAX];
} td_file;

tandem_status td_file_open(const char *path, td_file **out, tandem_error *err);
tandem_status td_file_open_from(const tandem_file_source *source, const char *path, td_file **out,
                                tandem_error *err);
void td_file_close(td_file *file);

/* Reads exactly `size` bytes. Callable from any thread. */
tandem_status td_file_read(const td_file *file, uint64_t offset, void *out, size_t size,
                           tandem_error *err);

/* The whole file and a NUL, for td_free(). Refuses one of over `max_bytes`. */
tandem_status td_file_read_all(const char *path, uint64_t max_bytes, char **out, size_t *out_size,
                               tandem_error *err);

/* False, with errno set, unless all of it was written. */
bool td_write_all(int descriptor, const void *data, size_t size);

bool td_path_exists(const char *path);
bool td_path_is_folder(const char *path);

/* Calls `take` with the name of each entry, in no order. False if the folder cannot be read. */
bool td_folder_list(const char *folder, void (*take)(void *user, const char *name), void *user);

/* "folder/name". A result that is too long is cut, and then fails to open. */
typedef struct td_path {
    char text[TD_PATH_MAX];
} td_path;

td_path td_path_join(const char *folder, const char *name);

#endif
