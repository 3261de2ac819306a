#include "formats/sniff.h"

#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/bom.h"

#define SERVER_ERROR ", probably a server's error; " TD_FETCH_AGAIN " from a direct link"
#define OLD_FORMAT "a model in a format that came before GGUF; use its GGUF file"
#define QUOTED_BYTES 64U

static const struct {
    const char *start, *what;
} kinds[] = {
    {"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to fetch the real file"},
    {"<!doctype", "an HTML page" SERVER_ERROR},
    {"<html", "an HTML page" SERVER_ERROR},
    {"<?xml", "an XML page" SERVER_ERROR},
    {"{\"error\"", "a JSON message" SERVER_ERROR},
    {"\x1f\x8b\x08", "a gzip file; unpack it with gunzip first"},
    {"\x28\xb5\x2f\xfd", "a Zstandard file; unpack it with unzstd first"},
    {"\xfd"
     "7zXZ",
     "an xz file; unpack it with unxz first"},
    {"PK\x03\x04",
     "a zip archive or a PyTorch checkpoint; use the model's GGUF or safetensors files"},
    {"lmgg", OLD_FORMAT},
    {"fmgg", OLD_FORMAT},
    {"tjgg", OLD_FORMAT},
    {"GGUF", "a GGUF file; give it a name that ends in .gguf, and give that as the model"},
    {"\xff\xfe", "UTF-16 text; save it as UTF-8"},
    {"\xfe\xff", "UTF-16 text; save it as UTF-8"},
};

tandem_status td_refuse_impostor(const char *path, const char *head, size_t size, tandem_error *err)
{
    if (size == 0)
        return td_fail(err, TANDEM_E_FORMAT, "%s: the file is empty; " TD_FETCH_AGAIN, path);
    size_t mark = td_bom_bytes(head, size);
    head += mark;
    size -= mark;
    for (; size > 0 && *head && strchr(" \t\r\n", *head); size--)
        head++;
    for (size_t i = 0; i < TD_COUNT(kinds); i++) {
        size_t length = strlen(kinds[i].start);
        if (size >= length && strncasecmp(head, kinds[i].start, length) == 0)
            return td_fail(err, TANDEM_E_FORMAT, "%s: this is %s", path, kinds[i].what);
    }

    size_t zeros = 0, letters = 0;
    size = TD_MIN(size, QUOTED_BYTES);
    for (size_t i = 0; i < size; i++) {
        zeros += head[i] == 0;
        letters += (head[i] >= ' ' && head[i] <= '~') || head[i] == '\n' || head[i] == '\r';
    }
    if (size > 8 && zeros == size)
        return td_fail(err, TANDEM_E_FORMAT,
                       "%s: it starts with zeros, as an unfinished download may; " TD_FETCH_AGAIN,
                       path);
    if (size > 8 && letters == size && *head != '{' && *head != '[')
        return td_fail(err, TANDEM_E_FORMAT, "%s: this is text, starting \"%.*s\"; " TD_FETCH_AGAIN,
                       path, (int)size, head);
    return TANDEM_OK;
}
