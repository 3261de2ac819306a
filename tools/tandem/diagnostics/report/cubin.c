#include "diagnostics/report/cubin.h"

#include <elf.h>
#include <string.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "common/cli.h"
#include "os/file.h"

#define MAX_CUBIN_BYTES (256 * TD_MIB)

static bool has_table(size_t bytes, uint64_t offset, uint64_t count, uint64_t bytes_each)
{
    return offset <= bytes && count * bytes_each <= bytes - offset;
}

/* The driver is not told the size, and would read past the end of a file that was cut short. The
 * two tables come last in a cubin. */
static const char *find_flaw(const char *data, size_t bytes)
{
    Elf64_Ehdr header = {0};
    memcpy(&header, data, TD_MIN(bytes, sizeof(header)));
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_machine != EM_CUDA)
        return "is not a cubin; make one with `nvcc --cubin`";
    if (bytes < sizeof(header) ||
        !has_table(bytes, header.e_shoff, header.e_shnum, header.e_shentsize) ||
        !has_table(bytes, header.e_phoff, header.e_phnum, header.e_phentsize))
        return "is cut short; compile it again";
    return NULL;
}

bool report_cubin_open(const char *path, td_device_info *info)
{
    if (!path)
        return true;
    if (strcmp(info->backend->name, "cuda") != 0)
        return !cli_fail(CLI_FAILED,
                         "--cubin holds CUDA's kernels, which %s cannot run; use "
                         "--device cuda",
                         td_device_id_of(info).text);
    char *data;
    size_t bytes;
    tandem_error err;
    if (td_file_read_all(path, MAX_CUBIN_BYTES, &data, &bytes, &err))
        return !cli_fail(CLI_FAILED, "%s", err.message);
    const char *flaw = find_flaw(data, bytes);
    if (flaw) {
        td_free(data);
        return !cli_fail(CLI_FAILED, "%s %s", path, flaw);
    }

    /* Shared, since conformance runs its cases in children. */
    td_kernel_file *file =
        mmap(NULL, sizeof(*file), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (file == MAP_FAILED)
        cli_out_of_memory();
    *file = (td_kernel_file){.image = data};
    info->kernel_file = file;
    return true;
}

int report_cubin_close(const char *path, td_device_info *info, int status)
{
    td_kernel_file *file = info->kernel_file;
    if (!file)
        return status;
    if (status == CLI_DONE && !file->is_used)
        status = cli_fail(CLI_FAILED,
                          "none of the kernels that ran is in %s, so these results are the "
                          "build's own; compile other entries, or change --filter",
                          path);
    td_free(file->image);
    munmap(file, sizeof(*file));
    info->kernel_file = NULL;
    return status;
}
