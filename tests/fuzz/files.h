/* For targets whose input is several files: it is cut at each FUZZ_NEXT_FILE. */
#ifndef TD_TESTS_FUZZ_FILES_H
#define TD_TESTS_FUZZ_FILES_H

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "formats/checkpoint.h"

#define FUZZ_NEXT_FILE "\n--next file--\n"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char fuzz_folder_path[TD_PATH_MAX];

static inline void fuzz_remove_folder(void)
{
    rmdir(fuzz_folder_path);
}

static inline const char *fuzz_folder(void)
{
    if (!*fuzz_folder_path) {
        snprintf(fuzz_folder_path, sizeof(fuzz_folder_path), "%s/tandem-fuzz-XXXXXX",
                 access("/dev/shm", W_OK) == 0 ? "/dev/shm" : P_tmpdir);
        if (!mkdtemp(fuzz_folder_path))
            abort();
        atexit(fuzz_remove_folder);
    }
    return fuzz_folder_path;
}

/* `names` ends with NULL. An empty piece makes no file. */
static inline void fuzz_write_files(const char *const *names, const uint8_t *data, size_t size)
{
    for (const uint8_t *end = data + size; *names && data < end; names++) {
        const uint8_t *cut =
            memmem(data, (size_t)(end - data), FUZZ_NEXT_FILE, strlen(FUZZ_NEXT_FILE));
        size_t length = (size_t)((cut ? cut : end) - data);
        if (length) {
            FILE *file = fopen(td_path_join(fuzz_folder(), *names).text, "wb");
            if (!file || fwrite(data, 1, length, file) != length || fclose(file) != 0)
                abort();
        }
        data = cut ? cut + strlen(FUZZ_NEXT_FILE) : end;
    }
}

static inline void fuzz_remove_files(const char *const *names)
{
    for (; *names; names++)
        unlink(td_path_join(fuzz_folder(), *names).text);
}

/* Every refusal names the file. */
static inline void fuzz_check_refusal(const tandem_error *err)
{
    if (!strstr(err->message, fuzz_folder())) {
        fprintf(stderr, "this names no file: %s\n", err->message);
        abort();
    }
}

/* Whatever a checkpoint lists can be read. */
static inline void fuzz_read_tensors(const td_checkpoint *checkpoint)
{
    size_t count;
    const td_tensor *tensors = td_checkpoint_tensors(checkpoint, &count);
    for (size_t i = 0; i < count; i++) {
        const td_tensor *tensor = &tensors[i];
        assert(td_checkpoint_find(checkpoint, tensor->name) == tensor);
        if (!tensor->format || tensor->bytes == 0)
            continue;
        assert(tensor->offset + tensor->bytes <= tensor->file->size);
        float *row = td_calloc(tensor->shape[0], sizeof(float));
        if (!row || td_tensor_read_floats(tensor, row, NULL))
            abort();
        td_free(row);
    }
}

#endif
