/* concurrent MODEL: continues each line of stdin as soon as it comes, all at the same time, in one
 * event loop. Each piece is printed after its request's number. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include <tandem/tandem.h>

static bool show_progress(void *user, double loaded)
{
    (void)user;
    fprintf(stderr, "\rloading: %3.0f%%%s", 100 * loaded, loaded == 1 ? "\n" : "");
    return true;
}

/* A line that is refused does not harm the others. */
static bool submit(const tandem_model *model, tandem_engine *engine, const char *line)
{
    tandem_error err;
    tandem_tokens prompt;
    tandem_request_id id = 0;
    if (tandem_model_tokenize(model, line, strcspn(line, "\n"), 0, &prompt, &err) == TANDEM_OK) {
        tandem_request_params request = {.size = sizeof(request),
                                         .prompt = prompt.ids,
                                         .prompt_len = prompt.count,
                                         .max_tokens = 32};
        tandem_engine_submit(engine, &request, &id, &err);
    }
    if (!id)
        fprintf(stderr, "%s\n", err.message);
    tandem_tokens_free(&prompt);
    return id != 0;
}

static bool serve(const tandem_model *model, tandem_engine *engine, tandem_error *err)
{
    struct pollfd watched[] = {{.fd = 0, .events = POLLIN}, {.events = POLLIN}};
    if (tandem_engine_descriptor(engine, &watched[1].fd, err))
        return false;
    setvbuf(stdin, NULL, _IONBF, 0); /* poll() cannot see into a buffer */

    for (size_t open = 0; watched[0].fd == 0 || open > 0;) {
        char line[4096];
        if (poll(watched, 2, -1) > 0 && watched[0].revents) {
            if (fgets(line, sizeof(line), stdin))
                open += submit(model, engine, line);
            else
                watched[0].fd = -1;
        }
        const tandem_event *event;
        while (tandem_engine_poll(engine, 0, &event, err) == TANDEM_OK) {
            printf("%" PRIu64 "\t%s\n", event->request, event->text);
            if (event->error)
                fprintf(stderr, "%s\n", event->error->message);
            open -= event->finish != TANDEM_FINISH_NONE;
        }
        if (err->status != TANDEM_E_TIMEOUT)
            return false;
        fflush(stdout);
    }
    return true;
}

int main(int argc, char **argv)
{
    tandem_error err = {.message = "usage: concurrent MODEL < PROMPTS"};
    tandem_engine_params params = {.size = sizeof(params), .progress = show_progress};
    tandem_model *model = NULL;
    tandem_engine *engine = NULL;
    bool is_done = argc == 2 && !tandem_model_open(argv[1], &model, &err) &&
                   !tandem_engine_create(model, &params, &engine, &err) &&
                   serve(model, engine, &err);
    if (!is_done)
        fprintf(stderr, "%s\n", err.message);
    tandem_engine_destroy(engine);
    tandem_model_close(model);
    return !is_done;
}
