#include "server/startup.h"

#include <malloc.h>
#include <string.h>
#include <time.h>

#include "common/cli.h"
#include "common/result.h"
#include "common/signals.h"
#include "common/wording.h"
#include "server/limits.h"
#include "server/log.h"

#define MIB ((double)(1 << 20))

bool srv_name_models(srv_models *models, const srv_options *options)
{
    const char *const *names = (const char *const *)options->names.data;
    for (size_t i = 0; i < models->count; i++) {
        srv_model *model = &models->all[i];
        model->name = names ? cli_json_text(names[i]) : srv_served_name(options->models[i]);
        model->served.name = json_string_value(model->name);
        model->served.created = time(NULL);
        for (size_t other = 0; other < i; other++) {
            if (json_equal(models->all[other].name, model->name))
                return !cli_fail(
                    CLI_USAGE, "two models would be named %s; give each MODEL a --name of its own",
                    model->served.name);
        }
    }
    return true;
}

static bool is_still_wanted(void *user, double loaded)
{
    (void)user, (void)loaded;
    return !cli_take_interrupt() && !cli_must_quit();
}

static int refuse_model(const char *prefix, const tandem_error *err, uint64_t kept_bytes)
{
    if (err->status == TANDEM_E_NO_MEMORY && kept_bytes)
        return cli_fail(CLI_FAILED,
                        "%s%s (a server keeps a further %.0f MiB of the budget for its requests)",
                        prefix, err->message, (double)kept_bytes / MIB);
    return cli_fail(err->status == TANDEM_E_INVALID ? CLI_USAGE : CLI_FAILED, "%s%s", prefix,
                    err->message);
}

static bool load_single(srv_models *models, const srv_options *options, int *status)
{
    srv_model *model = models->all;
    if (!srv_model_open(model, options->models[0], options))
        return false;
    model->params = options->engine.params;
    uint64_t own_budget = srv_own_budget(model->params.host_memory_bytes);
    model->params.host_memory_bytes -= own_budget;
    model->params.progress = is_still_wanted;
    cli_catch_signals(true);
    tandem_error err;
    if (!srv_models_load_now(models, model, &err))
        return true;
    *status = err.status == TANDEM_E_CANCELLED ? CLI_DONE : refuse_model("", &err, own_budget);
    return false;
}

static uint64_t heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* Gives the memory that they keep open, but for the largest's: a budget has room for one
 * tokenizer. */
static uint64_t open_several(srv_models *models, const srv_options *options)
{
    uint64_t total = 0, largest = 0;
    for (size_t i = 0; i < models->count; i++) {
        uint64_t before = heap_bytes();
        if (!srv_model_open(&models->all[i], options->models[i], options))
            srv_models_note_failure(&models->all[i], &(tandem_error){.status = TANDEM_E_IO});
        uint64_t after = heap_bytes(), bytes = after > before ? after - before : 0;
        total += bytes;
        largest = bytes > largest ? bytes : largest;
    }
    return total - largest;
}

/* Flags that can be right for only one of the models that generate. */
static bool check_own_flags(const srv_models *models, const cli_engine_options *engine)
{
    size_t generators = 0;
    for (const srv_model *model = models->all; model < models->all + models->count; model++)
        generators += model->served.model && model->served.task == TANDEM_TASK_GENERATE;
    const char *draft = engine->params.draft, *flag = NULL;
    if (engine->chat_template)
        flag = "--chat-template";
    else if (engine->params.profile_path)
        flag = "--profile";
    else if (draft && !srv_names_have("auto, none, lookup, mtp", draft))
        flag = "--draft with a model";
    return generators < 2 || !flag ||
           !cli_fail(CLI_USAGE, "%s is for one model, but %zu of these generate; leave it out",
                     flag, generators);
}

static bool share_hardware(srv_models *models, const tandem_engine_params *flags,
                           uint64_t kept_bytes)
{
    uint64_t budget = flags->host_memory_bytes;
    if (budget && budget <= kept_bytes)
        return !cli_fail(CLI_FAILED,
                         "the server and its tokenizers need %.0f MiB before any model is loaded; "
                         "raise --host-memory",
                         (double)kept_bytes / MIB);
    tandem_hardware_params params = {.size = sizeof(params),
                                     .threads = flags->threads,
                                     .device_memory_bytes = flags->device_memory_bytes,
                                     .host_memory_bytes = budget - kept_bytes,
                                     .make_room = srv_models_make_room,
                                     .make_room_user = models};
    tandem_error err;
    if (tandem_hardware_create(&params, &models->hardware, &err))
        return !cli_fail(CLI_FAILED, "%s", err.message);
    for (srv_model *model = models->all; model < models->all + models->count; model++) {
        model->params = *flags;
        model->params.threads = 0;
        model->params.device_memory_bytes = model->params.host_memory_bytes = 0;
        model->params.hardware = models->hardware;
        model->params.progress = is_still_wanted;
        if (model->served.task != TANDEM_TASK_GENERATE)
            model->params.context = 0; /* --context is meant for those that generate */
    }
    return true;
}

/* False after a signal. A model that cannot be served is noted as failed, and sets *status. */
static bool expect(srv_model *model, uint64_t kept_bytes, int *status)
{
    if (model->failure.status)
        return true;
    uint32_t context = 0;
    tandem_error err;
    tandem_status outcome =
        tandem_model_expect(model->served.model, &model->params, &context, &err);
    model->served.context = context;
    if (outcome == TANDEM_E_CANCELLED) {
        *status = CLI_DONE;
        return false;
    }
    if (outcome) {
        *status = refuse_model(srv_path_of("%s: ", model->served.name).text, &err, kept_bytes);
        srv_models_note_failure(model, &err);
    }
    return true;
}

static bool expect_all(srv_models *models, uint64_t kept_bytes, int *status)
{
    srv_model *end = models->all + models->count;
    for (srv_model *model = models->all; model < end; model++) {
        if (!expect(model, kept_bytes, status))
            return false;
    }
    /* An engine's context depends on the models that were expected after it too. */
    bool can_serve = false;
    for (srv_model *model = models->all; model < end; model++) {
        if (model->served.task == TANDEM_TASK_GENERATE && !expect(model, kept_bytes, status))
            return false;
        can_serve |= !model->failure.status;
    }
    return can_serve;
}

static bool plan_several(srv_models *models, const srv_options *options, int *status)
{
    const tandem_engine_params *flags = &options->engine.params;
    uint64_t tokenizer_bytes = open_several(models, options);
    uint64_t kept_bytes =
        flags->host_memory_bytes ? srv_own_budget(flags->host_memory_bytes) + tokenizer_bytes : 0;
    if (!check_own_flags(models, &options->engine)) {
        *status = CLI_USAGE;
        return false;
    }
    cli_catch_signals(true);
    return share_hardware(models, flags, kept_bytes) && expect_all(models, kept_bytes, status);
}

/* For loads while the server runs, which must not wait for whoever reads the log. */
static void log_warning(void *user, tandem_log_level level, const char *message)
{
    const srv_model *model = user;
    if (level == TANDEM_LOG_WARNING)
        srv_log("warning: %s: %s", model->served.name, cli_with_flags(message).text);
}

bool srv_prepare_models(srv_models *models, const srv_options *options, int *status)
{
    *status = CLI_FAILED;
    if (!(models->count == 1 ? load_single : plan_several)(models, options, status))
        return false;
    for (srv_model *model = models->all; model < models->all + models->count; model++) {
        model->params.progress = srv_models_is_load_wanted;
        model->params.progress_user = models;
        model->params.log = log_warning;
        model->params.log_user = model;
        if (model->failure.status)
            fprintf(stderr, "tandem: warning: going on without %s\n", model->served.name);
    }
    *status = CLI_FAILED;
    return srv_models_start(models);
}
