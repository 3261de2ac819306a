#include "hub/checksum.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cli.h"
#include "hub/progress.h"

#define BLOCK_BYTES ((size_t)256 << 10)

static bool digest_contents(EVP_MD_CTX *digest, int descriptor, const hub_file *file)
{
    hub_progress progress = hub_progress_start("Checking", file->name, 0, file->size);
    char *block = cli_calloc(BLOCK_BYTES, 1);
    uint64_t at = 0;
    ssize_t got;
    while ((got = pread(descriptor, block, BLOCK_BYTES, (off_t)at)) > 0 &&
           (at += (uint64_t)got) <= file->size && EVP_DigestUpdate(digest, block, (size_t)got))
        hub_progress_update(&progress, at);
    free(block);
    hub_progress_end(&progress);
    return got == 0 && at == file->size;
}

bool hub_checksum_matches(int descriptor, const hub_file *file)
{
    bool is_git_blob = hub_is_hash(file->checksum, HUB_SHA1_DIGITS);
    hub_text git_header = hub_format("blob %" PRIu64, file->size);
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    if (!digest)
        cli_out_of_memory();
    bool is_read =
        EVP_DigestInit_ex(digest, is_git_blob ? EVP_sha1() : EVP_sha256(), NULL) &&
        EVP_DigestUpdate(digest, git_header.text, is_git_blob ? strlen(git_header.text) + 1 : 0) &&
        digest_contents(digest, descriptor, file) && EVP_DigestFinal_ex(digest, sum, &length);
    EVP_MD_CTX_free(digest);

    char digits[2 * EVP_MAX_MD_SIZE + 1] = "";
    for (size_t i = 0; i < length; i++)
        snprintf(digits + 2 * i, 3, "%02x", sum[i]);
    return is_read && strcmp(digits, file->checksum) == 0;
}
