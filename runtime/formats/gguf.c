#include "formats/gguf.h"

#include <math.h>

#include "base/arith.h"
#include "formats/extents.h"
#include "formats/sniff.h"

/* These two are for all of a model's parts together. */
#define MAX_HEADER_BYTES (128 * TD_MIB)
#define MAX_KEYS 65536U
#define MAX_FILE_TENSORS 65536U

#define MAX_KEY_BYTES 256U
#define READ_AHEAD_BYTES (256 * TD_KIB)

enum {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F32,
    BOOL,
    STRING,
    ARRAY,
    U64,
    I64,
    F64,
    TYPES
};

static const uint8_t scalar_bytes[TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

typedef struct array_entry {
    char key[MAX_KEY_BYTES];
    uint32_t type;
    uint64_t count, at;
} array_entry;

/* What the parts that have been read leave to the others. */
typedef struct allowance {
    uint64_t header_bytes, keys;
} allowance;

/* Reads one file's header from the front. After a fault every read gives zeros. */
typedef struct parser {
    const td_file *file;
    allowance *left;
    td_bytes header, arrays;
    json_t *values;
    uint64_t at;
    tandem_status status;
    tandem_error *err;
} parser;

static void damaged(parser *p, const char *what)
{
    if (!p->status)
        p->status = td_fail(p->err, TANDEM_E_FORMAT,
                            "%s: damaged near byte %" PRIu64 ": %s; " TD_FETCH_AGAIN, p->file->path,
                            p->at, what);
}

/* For what the format allows, and Tandem does not read. */
static void unsupported(parser *p, const char *what)
{
    if (!p->status)
        p->status = td_fail(p->err, TANDEM_E_UNSUPPORTED, "%s: near byte %" PRIu64 ": %s",
                            p->file->path, p->at, what);
}

/* A count is over a limit. It is damage only if the file is too small to hold that many. */
static void over_limit(parser *p, uint64_t count, const char *what)
{
    if (count > p->file->size - p->at)
        damaged(p, what);
    else
        unsupported(p, what);
}

/* One number cannot show whether it is from a later specification or from damage. */
static void unknown_type(parser *p, const char *key, uint32_t type)
{
    if (!p->status)
        p->status = td_fail(p->err, TANDEM_E_UNSUPPORTED,
                            "%s: \"%s\" has the value type %u, which is damaged or " TD_NEWER,
                            p->file->path, key, type);
}

static tandem_status load_header(parser *p, uint64_t end)
{
    if (end > p->file->size)
        return td_fail_cut_short(p->file, end, p->err);
    size_t have = p->header.size, more = TD_MIN(end + READ_AHEAD_BYTES, p->file->size) - have;
    if (!td_bytes_reserve(&p->header, more))
        return td_fail_no_memory(p->err);
    p->header.size += more;
    return td_file_read(p->file, have, p->header.data + have, more, p->err);
}

/* NULL after a fault. The bytes move at the next call. */
static const char *take(parser *p, uint64_t size)
{
    if (size > p->left->header_bytes - p->at)
        over_limit(p, size, "the header is over the limit of 128 MiB");
    if (!p->status && p->at + size > p->header.size)
        p->status = load_header(p, p->at + size);
    if (p->status)
        return NULL;
    p->at += size;
    return p->header.data + p->at - size;
}

static uint64_t take_number(parser *p, size_t size)
{
    uint64_t number = 0;
    const char *bytes = take(p, size);
    if (bytes)
        memcpy(&number, bytes, size);
    return number;
}

static void take_name(parser *p, char *out, size_t capacity)
{
    uint64_t length = take_number(p, 8);
    if (length >= capacity)
        over_limit(p, length, "a name is too long");
    const char *text = take(p, length);
    if (text && (length == 0 || memchr(text, 0, length)))
        damaged(p, "a name is empty or holds a NUL");
    snprintf(out, capacity, "%.*s", text ? (int)length : 0, text ? text : "");
}

static bool is_signed(uint32_t type)
{
    return type == I8 || type == I16 || type == I32 || type == I64;
}

static json_t *take_scalar(parser *p, uint32_t type)
{
    uint64_t bits = take_number(p, scalar_bytes[type]);
    unsigned spare = 64 - 8U * scalar_bytes[type];
    double number = (double)bits;
    if (type == BOOL)
        return json_boolean(bits);
    if (is_signed(type))
        number = (double)((int64_t)(bits << spare) >> spare);
    else if (type == F32)
        number = td_f32_from_bits((uint32_t)bits);
    else if (type == F64)
        memcpy(&number, &bits, sizeof(number));
    return isfinite(number) ? json_real(number) : json_string("not finite");
}

static json_t *take_array(parser *p, array_entry *entry)
{
    entry->type = (uint32_t)take_number(p, 4);
    entry->count = take_number(p, 8);
    entry->at = p->at;
    if (entry->type >= TYPES) {
        unknown_type(p, entry->key, entry->type);
        return NULL;
    }
    if (entry->type == ARRAY)
        unsupported(p, "nested arrays are not supported");
    if (entry->count > MAX_HEADER_BYTES)
        over_limit(p, entry->count, "an array is over the header's limit of 128 MiB");
    if (p->status)
        return NULL;
    for (uint64_t i = 0; entry->type == STRING && i < entry->count && !p->status; i++)
        take(p, take_number(p, 8));
    take(p, entry->count * scalar_bytes[entry->type]);
    return td_bytes_append(&p->arrays, entry, sizeof(*entry)) ? json_array() : NULL;
}

static void take_setting(parser *p)
{
    array_entry entry;
    take_name(p, entry.key, sizeof(entry.key));
    uint32_t type = (uint32_t)take_number(p, 4);
    json_t *value = NULL;
    if (json_object_get(p->values, entry.key)) {
        damaged(p, "a key appears twice");
    } else if (type >= TYPES) {
        unknown_type(p, entry.key, type);
    } else if (type == ARRAY) {
        value = take_array(p, &entry);
    } else if (type == STRING) {
        uint64_t length = take_number(p, 8);
        value = json_stringn_nocheck(take(p, length), length);
    } else {
        value = take_scalar(p, type);
    }
    if (json_object_set_new_nocheck(p->values, entry.key, value) != 0 && !p->status)
        p->status = td_fail_no_memory(p->err);
}

static void set_type(td_tensor *tensor, uint32_t type)
{
    /* Files from before llama.cpp dropped these still have them. */
    static const char *const withdrawn[] = {
        [4] = "Q4_2",      [5] = "Q4_3",        [31] = "Q4_0_4_4",   [32] = "Q4_0_4_8",
        [33] = "Q4_0_8_8", [36] = "IQ4_NL_4_4", [37] = "IQ4_NL_4_8", [38] = "IQ4_NL_8_8",
    };
    const char *name =
        type < TD_COUNT(withdrawn) && withdrawn[type] ? withdrawn[type] : td_gguf_type_name(type);
    tensor->format = td_format_by_gguf_type(type);
    if (tensor->format && !tensor->format->unpack && tensor->shape[0] % tensor->format->file_block)
        tensor->format = NULL; /* FP8 may have such rows, but its layout may not */
    tensor->is_newer_type = strcmp(name, "unknown") == 0;
    if (tensor->is_newer_type)
        snprintf(tensor->type_name, sizeof(tensor->type_name), "%u", type);
    else
        snprintf(tensor->type_name, sizeof(tensor->type_name), "%s", name);
}

static void take_tensor(parser *p, td_checkpoint *checkpoint)
{
    td_tensor tensor = {.file = p->file};
    take_name(p, tensor.name, sizeof(tensor.name));
    uint64_t rank = take_number(p, 4);
    if (rank > TD_MAX_TENSOR_RANK)
        damaged(p, "a tensor has over four dimensions");
    for (size_t i = 0; i < TD_MAX_TENSOR_RANK; i++)
        tensor.shape[i] = i < rank ? take_number(p, 8) : 1;
    set_type(&tensor, (uint32_t)take_number(p, 4));
    tensor.offset = take_number(p, 8);
    tensor.bytes = TD_UNKNOWN_BYTES;
    if (!p->status && (tensor.offset > TD_MAX_FILE_BYTES ||
                       (tensor.format && !td_tensor_bytes(&tensor, &tensor.bytes))))
        p->status = td_fail(p->err, TANDEM_E_FORMAT,
                            "%s: tensor %s has an impossible shape or offset; " TD_FETCH_AGAIN,
                            p->file->path, tensor.name);
    if (!p->status)
        p->status = td_checkpoint_add_tensor(checkpoint, &tensor, p->err);
}

static tandem_status check_version(const char *path, uint32_t version, tandem_error *err)
{
    if (version == 2 || version == 3)
        return TANDEM_OK;
    if (version == 1)
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "%s: GGUF version 1 is too old; use a newer conversion of the model", path);
    if (version > 3 && version <= UINT8_MAX)
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "%s: GGUF version %u is " TD_NEWER ", or use a file of version 3", path,
                       version);
    if (version != 0 && version % (1U << 24) == 0)
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "%s: this is a big-endian GGUF file; use a little-endian file", path);
    return td_fail(err, TANDEM_E_FORMAT, "%s: damaged: its GGUF version is %u; " TD_FETCH_AGAIN,
                   path, version);
}

static tandem_status check_magic(parser *p)
{
    const char *path = p->file->path;
    char head[64] = {0};
    size_t size = TD_MIN(sizeof(head), p->file->size);
    TD_TRY(td_file_read(p->file, 0, head, size, p->err));
    if (size == 0 || memcmp(head, "GGUF", TD_MIN(size, 4)) != 0) {
        TD_TRY(td_refuse_impostor(path, head, size, p->err));
        return td_fail(p->err, TANDEM_E_FORMAT, "%s: not a GGUF file; %s", path,
                       head[0] == '{' || head[8] == '{'
                           ? "for a Hugging Face model, give its folder"
                           : "give a GGUF file or a Hugging Face folder");
    }
    uint32_t version = (uint32_t)(take_number(p, 8) >> 32);
    return p->status ? p->status : check_version(path, version, p->err);
}

static tandem_status parse(parser *p, td_checkpoint *checkpoint)
{
    TD_TRY(check_magic(p));
    uint64_t tensor_count = take_number(p, 8), key_count = take_number(p, 8);
    if (tensor_count > MAX_FILE_TENSORS || key_count > p->left->keys)
        over_limit(p, TD_MAX(tensor_count, key_count), "over the limit of 65,536 tensors or keys");
    for (uint64_t i = 0; i < key_count && !p->status; i++)
        take_setting(p);
    size_t first = checkpoint->tensors.size / sizeof(td_tensor);
    for (uint64_t i = 0; i < tensor_count && !p->status; i++)
        take_tensor(p, checkpoint);

    td_settings s = {p->values, p->file->path, p->status, p->err};
    uint32_t alignment = td_settings_count(&s, "general.alignment", 32, 1, 1U << 20);
    if (s.status)
        return s.status;
    p->left->header_bytes -= p->at;
    p->left->keys -= key_count;
    uint64_t data_at = TD_ROUND_UP(p->at, alignment);
    if (tensor_count == 0) {
        TD_TRY(td_refuse_joined(p->file, p->at, p->err));
        return td_refuse_joined(p->file, data_at, p->err);
    }

    td_tensor *tensors = (td_tensor *)checkpoint->tensors.data + first;
    for (size_t i = 0; i < tensor_count; i++)
        tensors[i].offset += data_at;
    return td_check_extents(tensors, tensor_count, data_at, alignment, p->err);
}

/* `part` counts from 0. A file that is not named as a part has 0 `parts`. */
static tandem_status check_part(const parser *p, uint32_t part, uint32_t parts)
{
    td_settings s = {p->values, p->file->path, TANDEM_OK, p->err};
    uint32_t count = td_settings_count(&s, "split.count", 0, 0, TD_MAX_FILES);
    uint32_t number = td_settings_count(&s, "split.no", part, 0, TD_MAX_FILES);
    if (s.status || (count <= 1 && parts <= 1) || (count == parts && number == part))
        return s.status;
    if (count <= 1)
        return td_fail(p->err, TANDEM_E_FORMAT,
                       "%s: named as a part, but \"split.count\" says that it is whole; rename it",
                       p->file->path);
    return td_fail(p->err, TANDEM_E_FORMAT,
                   "%s: this is one of %u parts, number %u; name it NAME-%05u-of-%05u.gguf",
                   p->file->path, count, number + 1, number + 1, count);
}

/* The first file that is read gives the checkpoint its metadata. */
static tandem_status read_file(td_checkpoint *checkpoint, const char *path, uint32_t part,
                               uint32_t parts, allowance *left, tandem_error *err)
{
    parser p = {.left = left, .err = err};
    TD_TRY(td_checkpoint_add_file(checkpoint, path, &p.file, err));
    p.values = json_object();
    tandem_status status = p.values ? parse(&p, checkpoint) : td_fail_no_memory(err);
    if (!status)
        status = check_part(&p, part, parts);
    else if (status == TANDEM_E_FORMAT)
        td_refuse_piece(path, err); /* that message, if it applies, is the better one */
    if (checkpoint->settings) {
        json_decref(p.values);
        td_bytes_free(&p.header);
        td_bytes_free(&p.arrays);
    } else {
        checkpoint->settings = p.values;
        checkpoint->gguf_header = p.header;
        checkpoint->gguf_arrays = p.arrays;
        snprintf(checkpoint->settings_path.text, TD_PATH_MAX, "%s", path);
    }
    return status;
}

/* The parts of a split model end in "-00002-of-00005.gguf". Returns their number; 0 if unsplit. */
static uint32_t parts_by_name(const char *path, size_t *stem_length)
{
    static const char shape[] = "-#####-of-#####.gguf";
    size_t length = strlen(path), count = 0;
    if (length < strlen(shape))
        return 0;
    *stem_length = length - strlen(shape);
    for (size_t i = 0; shape[i]; i++) {
        char c = path[*stem_length + i];
        if (shape[i] == '#' ? c < '0' || c > '9' : c != shape[i])
            return 0;
        if (shape[i] == '#')
            count = (count * 10 + (size_t)(c - '0')) % 100000;
    }
    return count <= TD_MAX_FILES ? (uint32_t)count : 0;
}

tandem_status td_gguf_read(td_checkpoint *checkpoint, tandem_error *err)
{
    const char *given = checkpoint->path.text;
    size_t stem_length = 0;
    uint32_t parts =
        td_checkpoint_may_have(checkpoint, given) ? parts_by_name(given, &stem_length) : 0;
    allowance left = {MAX_HEADER_BYTES, MAX_KEYS};
    if (parts == 0)
        return read_file(checkpoint, given, 0, 0, &left, err);
    for (uint32_t part = 1; part <= parts; part++) {
        td_path path;
        snprintf(path.text, sizeof(path.text), "%.*s-%05u-of-%05u.gguf", (int)stem_length, given,
                 part, parts);
        if (!td_checkpoint_may_have(checkpoint, path.text))
            return td_fail(err, TANDEM_E_IO,
                           "%s: this part of the model is missing; put all %u in one folder",
                           path.text, parts);
        TD_TRY(read_file(checkpoint, path.text, part - 1, parts, &left, err));
    }

    td_settings s = td_checkpoint_settings(checkpoint, err);
    size_t found = checkpoint->tensors.size / sizeof(td_tensor);
    uint32_t stated =
        td_settings_count(&s, "split.tensors.count", (int64_t)found, 0, TD_MAX_TENSORS);
    if (s.status || stated == found)
        return s.status;
    return td_fail(err, TANDEM_E_FORMAT,
                   "%s: \"split.tensors.count\" is %u, but the parts hold %zu, " TD_MIXED_PARTS,
                   s.path, stated, found);
}

tandem_status td_gguf_refuse_companion(const td_checkpoint *checkpoint, tandem_error *err)
{
    td_settings s = td_checkpoint_settings(checkpoint, err);
    const char *type = td_settings_text(&s, "general.type", "model");
    const char *architecture = td_settings_text(&s, "general.architecture", "");
    if (strcmp(type, "imatrix") == 0)
        td_settings_fail(&s, TANDEM_E_UNSUPPORTED,
                         "this is an importance matrix, for quantising; give the model's own file");
    if (strcmp(type, "mmproj") == 0 || strcmp(architecture, "clip") == 0)
        td_settings_fail(&s, TANDEM_E_UNSUPPORTED,
                         "this is a projector, for images or sound; give the model's own file");
    if (strcmp(architecture, "controlvector") == 0)
        td_settings_fail(&s, TANDEM_E_UNSUPPORTED,
                         "this is a control vector; give the model's own file");
    return s.status;
}

tandem_status td_gguf_refuse_newer_types(const td_checkpoint *checkpoint, tandem_error *err)
{
    size_t count;
    const td_tensor *tensors = td_checkpoint_tensors(checkpoint, &count);
    for (size_t i = 0; i < count; i++) {
        if (tensors[i].is_newer_type)
            return td_fail(err, TANDEM_E_UNSUPPORTED,
                           "%s: tensor %s is of type %s, which is a fork's own or " TD_NEWER
                           ", or use another quantisation",
                           tensors[i].file->path, tensors[i].name, tensors[i].type_name);
    }
    return TANDEM_OK;
}

static const array_entry *find_entry(const td_checkpoint *checkpoint, const char *key)
{
    const array_entry *entries = (const array_entry *)checkpoint->gguf_arrays.data;
    for (size_t i = 0; i < checkpoint->gguf_arrays.size / sizeof(array_entry); i++) {
        if (strcmp(entries[i].key, key) == 0)
            return &entries[i];
    }
    return NULL;
}

bool td_gguf_whole_at(const td_checkpoint *checkpoint, const char *key, uint64_t index,
                      uint64_t *count, uint64_t *value)
{
    const array_entry *entry = find_entry(checkpoint, key);
    if (!entry || index >= entry->count || entry->type == F32 || entry->type == F64 ||
        entry->type == STRING)
        return false;
    size_t size = scalar_bytes[entry->type];
    *count = entry->count;
    *value = 0;
    memcpy(value, checkpoint->gguf_header.data + entry->at + index * size, size);
    return !is_signed(entry->type) || *value >> (8 * size - 1) == 0;
}

td_gguf_array td_gguf_find_array(const td_checkpoint *checkpoint, td_settings *s, const char *key,
                                 td_gguf_type type)
{
    const array_entry *entry = find_entry(checkpoint, key);
    if (entry && entry->type == type)
        return (td_gguf_array){checkpoint->gguf_header.data + entry->at, entry->count};
    if (td_settings_has(s, key))
        td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" must be an array of %s", key,
                         type == TD_GGUF_STRING ? "strings"
                         : type == TD_GGUF_U8   ? "bytes"
                         : type == TD_GGUF_F32  ? "f32"
                                                : "i32");
    return (td_gguf_array){0};
}

const char *td_gguf_next_string(td_gguf_array *array, size_t *length)
{
    uint64_t size;
    memcpy(&size, array->next, sizeof(size));
    *length = size;
    array->next += sizeof(size) + size;
    return array->next - size;
}

uint32_t td_gguf_next_word(td_gguf_array *array)
{
    uint32_t word;
    memcpy(&word, array->next, sizeof(word));
    array->next += sizeof(word);
    return word;
}

void td_gguf_drop_arrays(td_checkpoint *checkpoint)
{
    td_bytes_free(&checkpoint->gguf_header);
    td_bytes_free(&checkpoint->gguf_arrays);
}
