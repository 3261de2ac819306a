#include "formats/safetensors.h"

#include "base/arith.h"
#include "formats/sniff.h"

#define MAX_HEADER_BYTES 100000000U /* the format's own limit */

/* A file is a header's length in 8 bytes, that much JSON, and the data. */
static tandem_status read_header(const td_file *file, json_t **out, uint64_t *data_at,
                                 tandem_error *err)
{
    char head[64] = {0};
    size_t size = TD_MIN(sizeof(head), file->size);
    TD_TRY(td_file_read(file, 0, head, size, err));
    uint64_t length;
    memcpy(&length, head, sizeof(length));
    if (length > MAX_HEADER_BYTES || head[8] != '{') {
        TD_TRY(td_refuse_impostor(file->path, head, size, err));
        if (size > 8 || length > MAX_HEADER_BYTES)
            return td_fail(err, TANDEM_E_FORMAT, "%s: not a safetensors file; " TD_FETCH_AGAIN,
                           file->path);
    }
    *data_at = 8 + length;
    if (*data_at > file->size)
        return td_fail_cut_short(file, *data_at, err);

    char *text = td_zalloc(length);
    if (!text)
        return td_fail_no_memory(err);
    tandem_status status = td_file_read(file, 8, text, length, err);
    if (!status)
        status = td_json_parse(file->path, text, length, out, err);
    td_free(text);
    return status;
}

static bool describe_tensor(const json_t *entry, uint64_t data_at, td_tensor *tensor)
{
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape"),
                 *offsets = json_object_get(entry, "data_offsets");
    size_t rank = json_array_size(shape);
    uint64_t begin, end, bytes;
    if (!type || !json_is_array(shape) ||
        !td_json_whole(json_array_get(offsets, 0), UINT64_MAX, &begin) ||
        !td_json_whole(json_array_get(offsets, 1), UINT64_MAX, &end))
        return false;

    for (size_t i = 0; i < TD_MAX_TENSOR_RANK; i++) {
        tensor->shape[i] = 1;
        if (i < rank &&
            !td_json_whole(json_array_get(shape, rank - 1 - i), UINT64_MAX, &tensor->shape[i]))
            return false;
    }
    snprintf(tensor->type_name, sizeof(tensor->type_name), "%s", type);
    tensor->format = rank <= TD_MAX_TENSOR_RANK ? td_format_by_name(type) : NULL;
    tensor->offset = data_at + begin;
    return !tensor->format ||
           (td_tensor_bytes(tensor, &bytes) && end >= begin && bytes == end - begin);
}

static tandem_status add_tensor(td_checkpoint *checkpoint, const td_file *file, const char *name,
                                const json_t *entry, uint64_t data_at, tandem_error *err)
{
    td_tensor tensor = {.file = file};
    if (strlen(name) >= sizeof(tensor.name) || !describe_tensor(entry, data_at, &tensor))
        return td_fail(
            err, TANDEM_E_FORMAT,
            "%s: the name, type, shape and offsets of tensor %s do not agree; " TD_FETCH_AGAIN,
            file->path, name);
    snprintf(tensor.name, sizeof(tensor.name), "%s", name);
    return td_checkpoint_add_tensor(checkpoint, &tensor, err);
}

/* With an index, takes only the tensors that it assigns to this shard. */
static tandem_status read_shard(td_checkpoint *checkpoint, const char *shard, const json_t *index,
                                tandem_error *err)
{
    const td_file *file;
    json_t *header, *entry;
    uint64_t data_at;
    TD_TRY(td_checkpoint_add_file(checkpoint, td_path_join(checkpoint->path.text, shard).text,
                                  &file, err));
    TD_TRY(read_header(file, &header, &data_at, err));

    tandem_status status = TANDEM_OK;
    const char *name;
    json_object_foreach (header, name, entry) {
        const char *home = index ? json_string_value(json_object_get(index, name)) : shard;
        if (!status && home && strcmp(home, shard) == 0 && strcmp(name, "__metadata__") != 0)
            status = add_tensor(checkpoint, file, name, entry, data_at, err);
    }
    json_decref(header);
    return status;
}

static tandem_status read_shards(td_checkpoint *checkpoint, td_settings *s)
{
    json_t *index = td_settings_nested(s, "weight_map", JSON_OBJECT), *value;
    json_t *seen = json_object();
    const char *name;
    if (!index)
        td_settings_fail(s, TANDEM_E_FORMAT, "\"weight_map\" is missing");
    json_object_foreach (index, name, value) {
        const char *shard = json_string_value(value);
        if (!shard || strchr(shard, '/'))
            td_settings_fail(s, TANDEM_E_FORMAT,
                             "the shard of %s must be a file in the same folder", name);
        else if (!s->status && !json_object_get(seen, shard))
            s->status = json_object_set_new(seen, shard, json_true()) == 0
                            ? read_shard(checkpoint, shard, index, s->err)
                            : td_fail_no_memory(s->err);
    }
    json_decref(seen);
    return s->status;
}

tandem_status td_safetensors_read(td_checkpoint *checkpoint, tandem_error *err)
{
    const char *folder = checkpoint->path.text;
    checkpoint->settings_path = td_path_join(folder, "config.json");
    if (!td_path_exists(checkpoint->settings_path.text))
        return td_fail(err, TANDEM_E_IO,
                       "%s: the folder has no config.json; give a Hugging Face model's folder, or "
                       "a GGUF file itself",
                       folder);
    TD_TRY(td_json_load(checkpoint->settings_path.text, &checkpoint->settings, err));

    td_path index_path = td_path_join(folder, "model.safetensors.index.json");
    json_t *index;
    TD_TRY(td_json_load_optional(index_path.text, &index, err));
    if (index) {
        tandem_status status =
            read_shards(checkpoint, &(td_settings){index, index_path.text, TANDEM_OK, err});
        json_decref(index);
        return status;
    }
    if (!td_path_exists(td_path_join(folder, "model.safetensors").text))
        return td_fail(err, TANDEM_E_IO,
                       "%s: the folder has neither model.safetensors nor "
                       "model.safetensors.index.json; download the model's safetensors files",
                       folder);
    return read_shard(checkpoint, "model.safetensors", NULL, err);
}
