/* generate MODEL PROMPT: continues a text.
 *
 *   cc generate.c $(pkg-config --cflags --libs tandem) -o generate */
#include <stdio.h>
#include <string.h>

#include <tandem/tandem.h>

static bool generate(tandem_engine *engine, tandem_tokens prompt, tandem_error *err)
{
    tandem_request_params request = {.size = sizeof(request),
                                     .prompt = prompt.ids,
                                     .prompt_len = prompt.count,
                                     .max_tokens = 100};
    tandem_request_id id;
    if (tandem_engine_submit(engine, &request, &id, err))
        return false;
    for (const tandem_event *event; tandem_engine_poll(engine, -1, &event, err) == TANDEM_OK;) {
        printf("%s%s", event->text, event->finish ? "\n" : "");
        fflush(stdout);
        if (event->error)
            *err = *event->error;
        if (event->finish)
            return !event->error;
    }
    return false;
}

int main(int argc, char **argv)
{
    tandem_error err = {.message = "usage: generate MODEL PROMPT"};
    tandem_model *model = NULL;
    tandem_engine *engine = NULL;
    tandem_tokens prompt = {0};
    bool is_done = argc == 3 && !tandem_model_open(argv[1], &model, &err) &&
                   !tandem_model_tokenize(model, argv[2], strlen(argv[2]), 0, &prompt, &err) &&
                   !tandem_engine_create(model, NULL, &engine, &err) &&
                   generate(engine, prompt, &err);
    if (!is_done)
        fprintf(stderr, "%s\n", err.message);
    tandem_engine_destroy(engine);
    tandem_tokens_free(&prompt);
    tandem_model_close(model);
    return !is_done;
}
