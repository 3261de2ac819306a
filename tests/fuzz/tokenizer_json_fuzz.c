/* A folder's tokenizer files. */
#include "tokens.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"tokenizer.json", "tokenizer_config.json",
                                        "generation_config.json", NULL};
    fuzz_write_files(names, data, size);
    fuzz_tokenizer_at(fuzz_folder());
    fuzz_remove_files(names);
    return 0;
}
