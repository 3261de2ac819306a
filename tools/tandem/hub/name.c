#include "hub/name.h"

#include <string.h>

#include "common/model.h"

#define PREFIX "hf:"

bool hub_is_name(const char *text)
{
    return strncmp(text, PREFIX, strlen(PREFIX)) == 0;
}

bool hub_is_hash(const char *text, size_t digits)
{
    return strspn(text, "0123456789abcdef") == digits && text[digits] == '\0';
}

bool hub_is_safe_path(const char *path)
{
    for (const char *at = path; *at; at++) {
        if ((unsigned char)*at < ' ' || *at == 0x7f || *at == '\\' ||
            at - path == HUB_MAX_FILE_NAME)
            return false;
    }
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length) /* "", "." or ".." */
            return false;
        part += length;
        if (!*part)
            return true;
    }
}

/* Copies what lies between `mark`, which must come next, and any of `ends`. */
static bool take(const char **at, char mark, const char *ends, char *out, size_t capacity)
{
    size_t length = **at == mark ? strcspn(++*at, ends) : 0;
    if (length == 0 || length >= capacity)
        return false;
    memcpy(out, *at, length);
    out[length] = '\0';
    *at += length;
    return hub_is_safe_path(out);
}

/* The Hub's rule. "--" separates the two parts in the cache. */
static bool is_repository_part(const char *part)
{
    static const char allowed[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";
    return part[strspn(part, allowed)] == '\0' && !strstr(part, "--") && !strstr(part, "..");
}

bool hub_name_parse(const char *text, hub_name *out, tandem_error *err)
{
    *out = (hub_name){.revision = "main"};
    const char *at = hub_is_name(text) ? strchr(text, ':') : "";
    if (take(&at, ':', "/", out->owner, sizeof(out->owner)) &&
        take(&at, '/', "@:", out->model, sizeof(out->model)) &&
        (*at != '@' || take(&at, '@', ":", out->revision, sizeof(out->revision))) &&
        (!*at || take(&at, ':', "", out->quant, sizeof(out->quant))) &&
        is_repository_part(out->owner) && is_repository_part(out->model))
        return true;
    const char *meant = cli_model_repository(text);
    return hub_fail(err,
                    "not a model's name; write hf:OWNER/NAME[@REVISION][:QUANT], such as hf:%s",
                    meant ? meant : "HuggingFaceTB/SmolLM2-135M-Instruct");
}
