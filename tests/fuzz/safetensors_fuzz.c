/* A folder's configuration and weights, in one file or in shards. */
#include "files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {
        "config.json", "model.safetensors", "model.safetensors.index.json", "a", "b", NULL};
    fuzz_write_files(names, data, size);

    td_checkpoint *checkpoint;
    tandem_error err;
    if (td_checkpoint_open(fuzz_folder(), &checkpoint, &err)) {
        fuzz_check_refusal(&err);
    } else {
        fuzz_read_tensors(checkpoint);
        td_checkpoint_close(checkpoint);
    }
    fuzz_remove_files(names);
    return 0;
}
