#include "formats/sniff.h"

#include <fnmatch.h>
#include <stdio.h>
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

void td_change_remedy(tandem_error *err, const char *remedy)
{
    if (!err)
        return;
    char *at = strstr(err->message, TD_CORRECT_OR_FETCH);
    if (!at)
        at = strstr(err->message, TD_FETCH_AGAIN);
    if (at)
        snprintf(at, sizeof(err->message) - (size_t)(at - err->message), "%s", remedy);
}

tandem_status td_refuse_piece(const char *path, tandem_error *err)
{
    static const char *const names[] = {"*.gguf.part[0-9]*of[0-9]*", "*.gguf-split-[a-z]",
                                        "*.gguf.a[a-z]", "*.gguf.0[0-9][0-9]"};
    const char *slash = strrchr(path, '/');
    for (size_t i = 0; i < TD_COUNT(names); i++) {
        if (fnmatch(names[i], slash ? slash + 1 : path, 0) == 0)
            return td_fail(err, TANDEM_E_FORMAT,
                           "%s: this is one piece of a file that was cut up; join all the pieces "
                           "in order with `cat`, and give the result",
                           path);
    }
    return TANDEM_OK;
}

tandem_status td_refuse_joined(const td_file *file, uint64_t at, tandem_error *err)
{
    char head[10];
    if (at > file->size || file->size - at < sizeof(head))
        return TANDEM_OK;
    TD_TRY(td_file_read(file, at, head, sizeof(head), err));

    /* A safetensors file starts with its header's length in 8 bytes, and then the header. */
    bool is_gguf = memcmp(head, "GGUF", 4) == 0;
    if (!is_gguf && memcmp(head + 4, "\0\0\0\0{\"", 6) != 0)
        return TANDEM_OK;
    return td_fail(err, TANDEM_E_FORMAT,
                   "%s: another %s file starts at byte %" PRIu64
                   ", so several were joined, as by `cat`; keep a model's parts as separate files "
                   "under their own names, and give %s",
                   file->path, is_gguf ? "GGUF" : "safetensors", at,
                   is_gguf ? "the first" : "their folder");
}
