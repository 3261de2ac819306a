#include "formats/mxfp4.h"

#include <stdio.h>

#include "base/arith.h"

#define BLOCK 32U
#define NIBBLE_BYTES (BLOCK / 2)
#define BLOCKS_AT_ONCE 2048U

static int stem_length(const td_tensor *blocks)
{
    return (int)strlen(blocks->name) - (int)strlen("_blocks");
}

static bool holds_blocks(const td_tensor *tensor)
{
    return stem_length(tensor) > 0 && strcmp(tensor->name + stem_length(tensor), "_blocks") == 0 &&
           strcmp(tensor->type_name, "U8") == 0;
}

static bool agree(const td_tensor *blocks, const td_tensor *exponents)
{
    uint64_t count = 1;
    for (size_t i = 0; i + 1 < TD_MAX_TENSOR_RANK; i++) {
        if (exponents->shape[i] != blocks->shape[i + 1] ||
            !td_mul_u64(count, exponents->shape[i], &count))
            return false;
    }
    return count > 0 && strcmp(exponents->type_name, "U8") == 0 && exponents->bytes == count &&
           blocks->shape[0] == NIBBLE_BYTES && blocks->bytes == count * NIBBLE_BYTES;
}

/* Names stay as they are while tensors are looked up, so the exponents only lose their file. */
static tandem_status pair(td_checkpoint *checkpoint, td_tensor *blocks, tandem_error *err)
{
    char name[sizeof(blocks->name)];
    memcpy(name, blocks->name, sizeof(name));
    memcpy(name + stem_length(blocks), "_scales", sizeof("_scales"));
    td_tensor *exponents = (td_tensor *)td_checkpoint_find(checkpoint, name);
    if (!exponents || !agree(blocks, exponents))
        return td_fail(err, TANDEM_E_FORMAT,
                       "%s: tensor %s needs a tensor %s, with one byte for each 16 of its own",
                       blocks->file->path, blocks->name, name);
    blocks->exponents_file = exponents->file;
    blocks->exponents_offset = exponents->offset;
    exponents->file = NULL;
    return TANDEM_OK;
}

tandem_status td_mxfp4_join(td_checkpoint *checkpoint, tandem_error *err)
{
    td_tensor *tensors = (td_tensor *)checkpoint->tensors.data;
    const size_t count = checkpoint->tensors.size / sizeof(td_tensor);
    for (size_t i = 0; i < count; i++) {
        if (holds_blocks(&tensors[i]))
            TD_TRY(pair(checkpoint, &tensors[i], err));
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        td_tensor tensor = tensors[i];
        if (tensor.exponents_file) {
            const uint64_t shape[] = {BLOCK * tensor.shape[1], tensor.shape[2], tensor.shape[3], 1};
            memcpy(tensor.shape, shape, sizeof(shape));
            tensor.name[stem_length(&tensor)] = 0;
            snprintf(tensor.type_name, sizeof(tensor.type_name), "MXFP4");
            tensor.format = td_format_by_name(tensor.type_name);
        }
        if (tensor.file)
            tensors[kept++] = tensor;
    }
    checkpoint->tensors.size = kept * sizeof(td_tensor);
    return TANDEM_OK;
}

/* In a GGUF, byte i has weights i and 16 + i. */
static void reorder(const uint8_t *restrict from, uint8_t *restrict to)
{
    for (size_t i = 0; i < NIBBLE_BYTES / 2; i++) {
        uint8_t early = from[i], late = from[NIBBLE_BYTES / 2 + i];
        to[2 * i] = (uint8_t)((early & 15) | late << 4);
        to[2 * i + 1] = (uint8_t)(early >> 4 | (late & 0xf0));
    }
}

tandem_status td_mxfp4_read(const td_tensor *tensor, uint64_t first, uint64_t count, uint8_t *out,
                            tandem_error *err)
{
    uint8_t exponents[BLOCKS_AT_ONCE], nibbles[BLOCKS_AT_ONCE][NIBBLE_BYTES];
    const uint64_t end = (first + count) / BLOCK;
    for (uint64_t block = first / BLOCK; block < end; block += BLOCKS_AT_ONCE) {
        const size_t blocks = TD_MIN(end - block, BLOCKS_AT_ONCE);
        TD_TRY(td_file_read(tensor->exponents_file, tensor->exponents_offset + block, exponents,
                            blocks, err));
        TD_TRY(td_file_read(tensor->file, tensor->offset + block * NIBBLE_BYTES, nibbles,
                            blocks * NIBBLE_BYTES, err));
        for (size_t i = 0; i < blocks; i++, out += 1 + NIBBLE_BYTES) {
            out[0] = exponents[i];
            reorder(nibbles[i], out + 1);
        }
    }
    return TANDEM_OK;
}
