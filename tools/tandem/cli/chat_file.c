#include "cli/chat_file.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/result.h"
#include "common/sampling.h"

#define FORMAT "tandem-chat"
#define VERSION 1
#define MAX_FILE_BYTES (64 << 20)

static bool has_text(const json_t *object, const char *key, const char *text)
{
    const char *value = json_string_value(json_object_get(object, key));
    return value && strcmp(value, text) == 0;
}

static bool check_messages(const json_t *messages, tandem_error *err)
{
    if (!json_is_array(messages))
        return cli_refuse(err, "\"messages\" must be a list");
    size_t first = has_text(json_array_get(messages, 0), "role", "system") ? 1 : 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        const char *role = (i - first) % 2 ? "assistant" : "user";
        if (i >= first && !has_text(message, "role", role))
            return cli_refuse(err, "message %zu must have the role \"%s\"", i + 1, role);
        if (!json_is_string(json_object_get(message, "content")))
            return cli_refuse(err, "the \"content\" of message %zu must be a string", i + 1);
    }
    return (json_array_size(messages) - first) % 2 == 0 ||
           cli_refuse(err, "the last message has no reply; remove it, and type it instead");
}

static bool check(const json_t *root, tandem_error *err)
{
    const json_t *version = json_object_get(root, "version");
    const json_t *settings = json_object_get(root, "settings");
    if (!has_text(root, "format", FORMAT))
        return cli_refuse(err, "it is not a conversation that /save wrote");
    if (json_number_value(version) < 1)
        return cli_refuse(err, "\"version\" must be a number, such as %d", VERSION);
    if (json_number_value(version) > VERSION)
        return cli_refuse(err, "it has version %g, and this Tandem reads up to %d; upgrade Tandem",
                          json_number_value(version), VERSION);
    if (settings && !json_is_object(settings))
        return cli_refuse(err, "\"settings\" must be an object");
    return check_messages(json_object_get(root, "messages"), err);
}

json_t *cli_chat_file_read(const char *path)
{
    struct stat info;
    if (stat(path, &info) == 0 && (!S_ISREG(info.st_mode) || info.st_size > MAX_FILE_BYTES)) {
        cli_fail(CLI_FAILED, "%s: a conversation is a file of up to 64 MiB, and this is not", path);
        return NULL;
    }
    cli_text text = {0};
    if (!cli_read_text(path, &text)) {
        free(text.data);
        return NULL;
    }
    json_error_t fault;
    json_t *root =
        json_loadb(text.data, text.size, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &fault);
    free(text.data);
    tandem_error err;
    if (!root)
        cli_refuse(&err, "bad JSON at line %d: %s", fault.line, fault.text);
    else if (check(root, &err))
        return root;
    json_decref(root);
    cli_fail(CLI_FAILED, "%s: %s", path, err.message);
    return NULL;
}

static bool may_replace(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0 || (S_ISREG(info.st_mode) && info.st_size == 0))
        return true;
    json_t *old = cli_chat_file_read(path);
    bool is_conversation = old != NULL;
    json_decref(old);
    return is_conversation ||
           !cli_fail(CLI_FAILED, "/save would overwrite %s; name another file", path);
}

/* By way of a file beside it, which only its owner may read. Sets errno on failure. */
static bool replace(const char *path, const json_t *root)
{
    char target[PATH_MAX], spare[PATH_MAX + 8];
    if (!realpath(path, target))
        snprintf(target, sizeof(target), "%s", path);
    snprintf(spare, sizeof(spare), "%s.XXXXXX", target);
    int descriptor = mkstemp(spare);
    if (descriptor < 0)
        return false;
    FILE *file = fdopen(descriptor, "w");
    if (!file)
        cli_out_of_memory();
    bool is_done = json_dumpf(root, file, JSON_INDENT(2) | JSON_REAL_PRECISION(7)) == 0 &&
                   fputc('\n', file) != EOF && fflush(file) == 0 && fsync(descriptor) == 0 &&
                   rename(spare, target) == 0;
    int cause = errno;
    fclose(file);
    if (!is_done)
        unlink(spare);
    errno = cause;
    return is_done;
}

bool cli_chat_file_write(const char *path, const char *model, json_t *settings, json_t *messages)
{
    if (!may_replace(path))
        return false;
    json_t *root = json_pack("{ss si so sO sO}", "format", FORMAT, "version", VERSION, "model",
                             cli_json_text(model), "settings", settings, "messages", messages);
    if (!root)
        cli_out_of_memory();
    bool is_written =
        replace(path, root) || !cli_fail(CLI_FAILED, "cannot write %s: %s", path, strerror(errno));
    json_decref(root);
    return is_written;
}
