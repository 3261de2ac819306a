#include "formats/sniff.h"

#include <string.h>
#include <strings.h>

#include "base/arith.h"

tandem_status td_refuse_impostor(const char *path, const char *head, size_t size, tandem_error *err)
{
    static const struct {
        const char *start, *what;
    } kinds[] = {
        {"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to fetch the real file"},
        {"<!doctype",
         "an HTML page, probably a server's error; " TD_FETCH_AGAIN " from a direct link"},
        {"<html", "an HTML page, probably a server's error; " TD_FETCH_AGAIN " from a direct link"},
        {"\x1f\x8b\x08", "a gzip file; unpack it with gunzip first"},
        {"PK\x03\x04",
         "a zip archive or a PyTorch checkpoint; use the model's GGUF or safetensors files"},
        {"\xff\xfe{", "UTF-16 text; save it as UTF-8"},
    };
    if (size == 0)
        return td_fail(err, TANDEM_E_FORMAT, "%s: the file is empty; " TD_FETCH_AGAIN, path);
    for (; size > 0 && *head && strchr(" \t\r\n", *head); size--)
        head++;
    for (size_t i = 0; i < TD_COUNT(kinds); i++) {
        size_t length = strlen(kinds[i].start);
        if (size >= length && strncasecmp(head, kinds[i].start, length) == 0)
            return td_fail(err, TANDEM_E_FORMAT, "%s: this is %s", path, kinds[i].what);
    }
    return TANDEM_OK;
}
