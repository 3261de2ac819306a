/* The tokenizer in a GGUF file's metadata. */
#include "tokens.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"v.gguf", NULL};
    fuzz_write_files(names, data, size);
    fuzz_tokenizer_at(td_path_join(fuzz_folder(), names[0]).text);
    fuzz_remove_files(names);
    return 0;
}
