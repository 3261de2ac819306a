/* A GGUF file; or, after an empty one, the two parts of a split model. */
#include "files.h"
#include "formats/gguf.h"

static void read_arrays(const td_checkpoint *checkpoint)
{
    const char *key;
    json_t *value;
    volatile uint32_t sum = 0;
    json_object_foreach (checkpoint->settings, key, value) {
        td_settings s = td_checkpoint_settings(checkpoint, NULL);
        td_gguf_array strings = td_gguf_find_array(checkpoint, &s, key, TD_GGUF_STRING);
        for (uint64_t i = 0; i < strings.count; i++) {
            size_t length;
            const char *text = td_gguf_next_string(&strings, &length);
            sum += length ? (uint8_t)text[length - 1] : 0;
        }
        td_gguf_array words = td_gguf_find_array(checkpoint, &s, key, TD_GGUF_I32);
        for (uint64_t i = 0; i < words.count; i++)
            sum += td_gguf_next_word(&words);
    }
    (void)sum;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"m.gguf", "m-00001-of-00002.gguf", "m-00002-of-00002.gguf",
                                        NULL};
    fuzz_write_files(names, data, size);
    td_path path = td_path_join(fuzz_folder(), names[0]);
    if (!td_path_exists(path.text))
        path = td_path_join(fuzz_folder(), names[2]);

    td_checkpoint *checkpoint;
    tandem_error err;
    if (td_checkpoint_open(path.text, &checkpoint, &err)) {
        fuzz_check_refusal(&err);
    } else {
        read_arrays(checkpoint);
        fuzz_read_tensors(checkpoint);
        td_checkpoint_close(checkpoint);
    }
    fuzz_remove_files(names);
    return 0;
}
