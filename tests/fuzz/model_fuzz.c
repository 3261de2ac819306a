/* A whole model: a GGUF file; or, after an empty one, a folder's files. One that opens is run. */
#include "files.h"
#include "tandem/tandem.h"

static void generate(const tandem_model *model)
{
    tandem_tokens prompt;
    if (tandem_model_tokenize(model, "ab a", 4, 0, &prompt, NULL))
        return;
    tandem_engine_params params = {.size = sizeof(params),
                                   .device = "cpu",
                                   .threads = 1,
                                   .context = 32,
                                   .max_running = 1,
                                   .device_kv_tokens = 64,
                                   .host_memory_bytes = 64 * TD_MIB};
    tandem_request_params request = {
        .size = sizeof(request), .prompt = prompt.ids, .prompt_len = prompt.count, .max_tokens = 2};
    tandem_engine *engine;
    tandem_request_id id;
    if (!tandem_engine_create(model, &params, &engine, NULL) &&
        !tandem_engine_submit(engine, &request, &id, NULL)) {
        const tandem_event *event;
        while (!tandem_engine_poll(engine, -1, &event, NULL) && !event->finish)
            continue;
    }
    tandem_engine_destroy(engine);
    tandem_tokens_free(&prompt);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"m.gguf",
                                        "config.json",
                                        "generation_config.json",
                                        "tokenizer_config.json",
                                        "tokenizer.json",
                                        "model.safetensors",
                                        NULL};
    fuzz_write_files(names, data, size);
    td_path gguf = td_path_join(fuzz_folder(), names[0]);

    tandem_model *model;
    tandem_error err;
    if (tandem_model_open(td_path_exists(gguf.text) ? gguf.text : fuzz_folder(), &model, &err)) {
        fuzz_check_refusal(&err);
    } else {
        generate(model);
        tandem_model_close(model);
    }
    fuzz_remove_files(names);
    return 0;
}
