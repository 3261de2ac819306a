#include "formats/checkpoint.h"

#include <stdlib.h>

#include "base/arith.h"
#include "formats/gguf.h"
#include "formats/mxfp4.h"
#include "formats/safetensors.h"
#include "formats/sniff.h"

tandem_status td_checkpoint_add_file(td_checkpoint *checkpoint, const char *path,
                                     const td_file **out, tandem_error *err)
{
    if (checkpoint->files.size / sizeof(td_file *) == TD_MAX_FILES)
        return td_fail(err, TANDEM_E_UNSUPPORTED, "%s: the model is over the limit of %u files",
                       path, TD_MAX_FILES);
    if (!td_bytes_reserve(&checkpoint->files, sizeof(td_file *)))
        return td_fail_no_memory(err);
    td_file *file;
    TD_TRY(checkpoint->source ? td_file_open_from(checkpoint->source, path, &file, err)
                              : td_file_open(path, &file, err));
    td_bytes_append(&checkpoint->files, &file, sizeof(td_file *));
    *out = file;
    return TANDEM_OK;
}

tandem_status td_checkpoint_add_tensor(td_checkpoint *checkpoint, const td_tensor *tensor,
                                       tandem_error *err)
{
    if (checkpoint->tensors.size / sizeof(*tensor) == TD_MAX_TENSORS)
        return td_fail(err, TANDEM_E_UNSUPPORTED, "%s: the model is over the limit of %u tensors",
                       tensor->file->path, TD_MAX_TENSORS);
    if (!td_bytes_append(&checkpoint->tensors, tensor, sizeof(*tensor)))
        return td_fail_no_memory(err);
    return TANDEM_OK;
}

bool td_checkpoint_may_have(const td_checkpoint *checkpoint, const char *path)
{
    return checkpoint->source || td_path_exists(path);
}

bool td_tensor_bytes(const td_tensor *tensor, uint64_t *out)
{
    const td_format *format = tensor->format;
    bool fits = td_mul_u64(tensor->shape[0] / format->file_block, format->file_block_bytes, out);
    for (size_t i = 1; i < TD_MAX_TENSOR_RANK; i++)
        fits = fits && td_mul_u64(*out, tensor->shape[i], out);
    return fits && *out <= TD_MAX_FILE_BYTES && tensor->shape[0] % format->file_block == 0;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(a, b); /* a tensor starts with its name */
}

static tandem_status index_tensors(td_checkpoint *checkpoint, tandem_error *err)
{
    size_t count;
    const td_tensor *tensors = td_checkpoint_tensors(checkpoint, &count);
    if (count)
        qsort(checkpoint->tensors.data, count, sizeof(td_tensor), by_name);
    for (size_t i = 1; i < count; i++) {
        if (by_name(&tensors[i - 1], &tensors[i]) != 0)
            continue;
        if (tensors[i].file == tensors[i - 1].file)
            return td_fail(err, TANDEM_E_FORMAT, "%s: tensor %s appears twice; " TD_FETCH_AGAIN,
                           tensors[i].file->path, tensors[i].name);
        return td_fail(err, TANDEM_E_FORMAT, "%s and %s both hold tensor %s, " TD_MIXED_PARTS,
                       tensors[i - 1].file->path, tensors[i].file->path, tensors[i].name);
    }
    return TANDEM_OK;
}

static tandem_status read_headers(td_checkpoint *checkpoint, tandem_error *err)
{
    if (checkpoint->is_gguf) {
        TD_TRY(td_gguf_read(checkpoint, err));
    } else {
        TD_TRY(td_safetensors_read(checkpoint, err));
        TD_TRY(index_tensors(checkpoint, err));
        TD_TRY(td_mxfp4_join(checkpoint, err));
    }
    return index_tensors(checkpoint, err);
}

tandem_status td_checkpoint_open(const char *path, td_checkpoint **out, tandem_error *err)
{
    return td_checkpoint_open_from(path, NULL, out, err);
}

tandem_status td_checkpoint_open_from(const char *path, const tandem_file_source *source,
                                      td_checkpoint **out, tandem_error *err)
{
    *out = NULL;
    td_checkpoint *checkpoint = td_zalloc(sizeof(*checkpoint));
    if (!checkpoint)
        return td_fail_no_memory(err);
    snprintf(checkpoint->path.text, sizeof(checkpoint->path.text), "%s", path);
    checkpoint->source = source;
    checkpoint->is_gguf = !td_path_is_folder(path);

    tandem_status status = read_headers(checkpoint, err);
    if (status) {
        td_checkpoint_close(checkpoint);
        return status;
    }
    *out = checkpoint;
    return TANDEM_OK;
}

void td_checkpoint_drop_source(td_checkpoint *checkpoint)
{
    td_file **files = (td_file **)checkpoint->files.data;
    for (size_t i = 0; i < checkpoint->files.size / sizeof(td_file *); i++)
        files[i]->source = NULL;
    checkpoint->source = NULL;
}

void td_checkpoint_close(td_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    td_file **files = (td_file **)checkpoint->files.data;
    for (size_t i = 0; i < checkpoint->files.size / sizeof(td_file *); i++)
        td_file_close(files[i]);
    td_bytes_free(&checkpoint->files);
    td_bytes_free(&checkpoint->tensors);
    td_gguf_drop_arrays(checkpoint);
    json_decref(checkpoint->settings);
    td_free(checkpoint);
}

td_settings td_checkpoint_settings(const td_checkpoint *checkpoint, tandem_error *err)
{
    return (td_settings){
        .object = checkpoint->settings, .path = checkpoint->settings_path.text, .err = err};
}

const td_tensor *td_checkpoint_tensors(const td_checkpoint *checkpoint, size_t *count)
{
    *count = checkpoint->tensors.size / sizeof(td_tensor);
    return (const td_tensor *)checkpoint->tensors.data;
}

const td_tensor *td_checkpoint_find(const td_checkpoint *checkpoint, const char *name)
{
    size_t count;
    const td_tensor *tensors = td_checkpoint_tensors(checkpoint, &count);
    return count ? bsearch(name, tensors, count, sizeof(td_tensor), by_name) : NULL;
}

tandem_status td_tensor_read(const td_tensor *tensor, uint64_t first, uint64_t count, void *out,
                             tandem_error *err)
{
    if (tensor->exponents_file)
        return td_mxfp4_read(tensor, first, count, out, err);
    return td_file_read(tensor->file, tensor->offset + td_format_bytes(tensor->format, first), out,
                        td_format_bytes(tensor->format, count), err);
}

tandem_status td_tensor_read_floats(const td_tensor *tensor, float *out, tandem_error *err)
{
    size_t size = td_format_bytes(tensor->format, tensor->shape[0]);
    uint8_t *bytes = td_zalloc(size);
    if (!bytes)
        return td_fail_no_memory(err);
    tandem_status status = td_tensor_read(tensor, 0, tensor->shape[0], bytes, err);
    if (!status)
        td_format_decode(tensor->format, bytes, tensor->shape[0], out);
    td_free(bytes);
    return status;
}
