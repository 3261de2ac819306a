#include "formats/safetensors.h"

#include "base/arith.h"
#include "formats/extents.h"
#include "formats/sniff.h"

#define LARGEST_HEADER_BYTES 100000000U /* by the format's specification */

/* For the index and all headers together: room for TD_MAX_TENSORS. */
#define HEADER_LIMITS ((td_json_limits){64 * TD_MIB, 1U << 22})

/* A file is a header's length in 8 bytes, that much JSON, and the data. */
static tandem_status read_header(const td_file *file, td_json_limits *left, json_t **out,
                                 uint64_t *data_at, tandem_error *err)
{
    char head[64] = {0};
    size_t size = TD_MIN(sizeof(head), file->size);
    TD_TRY(td_file_read(file, 0, head, size, err));
    uint64_t length;
    memcpy(&length, head, sizeof(length));
    if (length > LARGEST_HEADER_BYTES || head[8] != '{') {
        TD_TRY(td_refuse_impostor(file->path, head, size, err));
        if (size > 8 || length > LARGEST_HEADER_BYTES)
            return td_fail(err, TANDEM_E_FORMAT, "%s: not a safetensors file; " TD_FETCH_AGAIN,
                           file->path);
    }
    *data_at = 8 + length;
    if (*data_at > file->size)
        return td_fail_cut_short(file, *data_at, err);
    if (length > left->bytes)
        return td_fail(err, TANDEM_E_FORMAT, "%s: the model's headers are over the limit of %s",
                       file->path, td_size(HEADER_LIMITS.bytes).text);

    char *text = td_zalloc(length + 1);
    if (!text)
        return td_fail_no_memory(err);
    tandem_status status = td_file_read(file, 8, text, length, err);
    if (!status)
        status = td_json_parse(file->path, text, length, left, out, err);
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
        !td_json_whole(json_array_get(offsets, 0), TD_MAX_FILE_BYTES, &begin) ||
        !td_json_whole(json_array_get(offsets, 1), TD_MAX_FILE_BYTES, &end) || end < begin)
        return false;

    for (size_t i = 0; i < TD_MAX_TENSOR_RANK; i++) {
        tensor->shape[i] = 1;
        if (i < rank &&
            !td_json_whole(json_array_get(shape, rank - 1 - i), UINT64_MAX, &tensor->shape[i]))
            return false;
    }
    snprintf(tensor->type_name, sizeof(tensor->type_name), "%s", type);
    tensor->format = rank <= TD_MAX_TENSOR_RANK ? td_format_by_name(type) : NULL;
    if (tensor->format && tensor->format->layout.kind == TD_LAYOUT_QUANT)
        tensor->format = NULL; /* those names are GGUF's alone */
    if (tensor->format && tensor->shape[0] % tensor->format->file_block)
        tensor->format = NULL; /* which matters only if the tensor is used */
    tensor->offset = data_at + begin;
    tensor->bytes = end - begin;
    return !tensor->format || (td_tensor_bytes(tensor, &bytes) && bytes == tensor->bytes);
}

static tandem_status add_tensor(td_checkpoint *checkpoint, const td_file *file, const char *name,
                                const json_t *entry, uint64_t data_at, tandem_error *err)
{
    td_tensor tensor = {.file = file};
    if (strlen(name) >= sizeof(tensor.name))
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "%s: the name of tensor %.200s is over the limit of %zu bytes", file->path,
                       name, sizeof(tensor.name) - 1);
    if (!describe_tensor(entry, data_at, &tensor))
        return td_fail(err, TANDEM_E_FORMAT,
                       "%s: the type, shape and offsets of tensor %s do not agree; " TD_FETCH_AGAIN,
                       file->path, name);
    snprintf(tensor.name, sizeof(tensor.name), "%s", name);
    return td_checkpoint_add_tensor(checkpoint, &tensor, err);
}

/* Of the tensors from `first` on, keeps those that the index assigns to the shard, and strikes them
 * off it. */
static void keep_assigned(td_checkpoint *checkpoint, size_t first, const char *shard, json_t *index)
{
    td_tensor *tensors = (td_tensor *)checkpoint->tensors.data;
    size_t kept = first;
    for (size_t i = first; i < checkpoint->tensors.size / sizeof(td_tensor); i++) {
        json_t *home = json_object_get(index, tensors[i].name);
        if (json_is_string(home) && strcmp(json_string_value(home), shard) == 0) {
            json_object_del(index, tensors[i].name);
            tensors[kept++] = tensors[i];
        }
    }
    checkpoint->tensors.size = kept * sizeof(td_tensor);
}

static tandem_status read_shard(td_checkpoint *checkpoint, const char *shard, td_json_limits *left,
                                tandem_error *err)
{
    const td_file *file;
    json_t *header, *entry;
    uint64_t data_at;
    TD_TRY(td_checkpoint_add_file(checkpoint, td_path_join(checkpoint->path.text, shard).text,
                                  &file, err));
    TD_TRY(read_header(file, left, &header, &data_at, err));

    size_t first = checkpoint->tensors.size / sizeof(td_tensor);
    tandem_status status = TANDEM_OK;
    const char *name;
    json_object_foreach (header, name, entry) {
        if (!status && strcmp(name, "__metadata__") != 0)
            status = add_tensor(checkpoint, file, name, entry, data_at, err);
    }
    json_decref(header);
    size_t count = checkpoint->tensors.size / sizeof(td_tensor) - first;
    if (status || count == 0)
        return status;
    return td_check_extents((td_tensor *)checkpoint->tensors.data + first, count, data_at, 1, err);
}

/* Reads the shard of the index's first tensor. */
static void read_next_shard(td_checkpoint *checkpoint, json_t *index, td_json_limits *left,
                            td_settings *s)
{
    char name[256], shard[256];
    void *next = json_object_iter(index);
    const char *home = json_string_value(json_object_iter_value(next));
    snprintf(name, sizeof(name), "%s", json_object_iter_key(next));
    if (!home || !*home || strchr(home, '/') || strlen(home) >= sizeof(shard)) {
        td_settings_fail(s, TANDEM_E_FORMAT, "the shard of %s must be a file in the same folder",
                         name);
        return;
    }
    snprintf(shard, sizeof(shard), "%s", home);

    td_path path = td_path_join(checkpoint->path.text, shard);
    if (!td_checkpoint_may_have(checkpoint, path.text)) {
        s->status = td_fail(s->err, TANDEM_E_IO,
                            "%s: this part of the model is missing; download it into the folder",
                            path.text);
        return;
    }
    size_t first = checkpoint->tensors.size / sizeof(td_tensor);
    s->status = read_shard(checkpoint, shard, left, s->err);
    if (!s->status)
        keep_assigned(checkpoint, first, shard, index);
    if (!s->status && json_object_size(index) &&
        strncmp(json_object_iter_key(json_object_iter(index)), name, sizeof(name) - 1) == 0)
        s->status =
            td_fail(s->err, TANDEM_E_FORMAT,
                    "%s: it puts tensor %s in %s, which has no such tensor, " TD_MIXED_PARTS,
                    s->path, name, shard);
}

static tandem_status read_shards(td_checkpoint *checkpoint, const char *path, td_json_limits *left,
                                 tandem_error *err)
{
    json_t *root;
    TD_TRY(td_json_load_within(path, left, &root, err));
    td_settings s = {root, path, TANDEM_OK, err};
    json_t *index = td_settings_nested(&s, "weight_map", JSON_OBJECT);
    if (!index)
        td_settings_fail(&s, TANDEM_E_FORMAT, "\"weight_map\" is missing");
    while (!s.status && json_object_size(index) > 0)
        read_next_shard(checkpoint, index, left, &s);
    json_decref(root);
    return s.status;
}

tandem_status td_safetensors_read(td_checkpoint *checkpoint, tandem_error *err)
{
    const char *folder = checkpoint->path.text;
    checkpoint->settings_path = td_path_join(folder, "config.json");
    bool has_settings = td_path_exists(checkpoint->settings_path.text);
    if (!has_settings && td_path_exists(td_path_join(folder, "adapter_config.json").text))
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "%s: this is a LoRA adapter; merge it into its model, and give that",
                       folder);
    if (!has_settings)
        return td_fail(err, TANDEM_E_IO,
                       "%s: the folder has no config.json; give a Hugging Face model's folder, or "
                       "a GGUF file itself",
                       folder);
    TD_TRY(td_json_load_within(checkpoint->settings_path.text, &TD_JSON_SETTINGS_LIMITS,
                               &checkpoint->settings, err));

    td_json_limits left = HEADER_LIMITS;
    td_path index_path = td_path_join(folder, "model.safetensors.index.json");
    if (td_path_exists(index_path.text))
        return read_shards(checkpoint, index_path.text, &left, err);
    if (!td_checkpoint_may_have(checkpoint, td_path_join(folder, "model.safetensors").text))
        return td_fail(err, TANDEM_E_IO,
                       "%s: the folder has neither model.safetensors nor "
                       "model.safetensors.index.json, which shards need; download the one that the "
                       "model has",
                       folder);
    return read_shard(checkpoint, "model.safetensors", &left, err);
}
