/* A model's files as settings and named tensors, whatever the format. */
#ifndef TD_FORMATS_CHECKPOINT_H
#define TD_FORMATS_CHECKPOINT_H

#include "base/alloc.h"
#include "formats/settings.h"
#include "os/file.h"
#include "quant/format.h"

#define TD_MAX_TENSORS 262144U /* a folder may have six for each expert of each layer */
#define TD_MAX_TENSOR_RANK 4U
#define TD_MAX_FILES 1000U

/* No offset or size is above this, so that their sums cannot overflow. */
#define TD_MAX_FILE_BYTES ((uint64_t)1 << 50)
#define TD_UNKNOWN_BYTES UINT64_MAX

typedef struct td_tensor {
    char name[128];
    char type_name[16];
    bool is_newer_type;      /* GGUF's number for the type is beyond all that Tandem knows of */
    const td_format *format; /* NULL if Tandem cannot read the type; else the data is all there */
    uint64_t shape[TD_MAX_TENSOR_RANK]; /* columns first; unused dimensions are 1 */
    const td_file *file;
    uint64_t offset;
    uint64_t bytes; /* may be TD_UNKNOWN_BYTES if there is no format */

    /* A folder's MXFP4 has only the nibbles there, and a byte for each block here. Else NULL. */
    const td_file *exponents_file;
    uint64_t exponents_offset;
} td_tensor;

typedef struct td_checkpoint {
    bool is_gguf;
    td_path path;                     /* as given: the GGUF file, or the folder */
    td_path settings_path;            /* the first GGUF file, or config.json */
    json_t *settings;                 /* a GGUF array appears here as an empty list; see gguf.h */
    const tandem_file_source *source; /* of the files with tensors; NULL if they are on disk */
    td_bytes gguf_header, gguf_arrays;
    td_bytes files;   /* td_file * */
    td_bytes tensors; /* td_tensor, by name */
} td_checkpoint;

/* Reads headers only. */
tandem_status td_checkpoint_open(const char *path, td_checkpoint **out, tandem_error *err);
void td_checkpoint_close(td_checkpoint *checkpoint);

/* The same, with tensors in the files of `source`, which may be NULL. It is borrowed until
 * td_checkpoint_drop_source(), after which those files cannot be read. */
tandem_status td_checkpoint_open_from(const char *path, const tandem_file_source *source,
                                      td_checkpoint **out, tandem_error *err);
void td_checkpoint_drop_source(td_checkpoint *checkpoint);

td_settings td_checkpoint_settings(const td_checkpoint *checkpoint, tandem_error *err);
const td_tensor *td_checkpoint_tensors(const td_checkpoint *checkpoint, size_t *count);
const td_tensor *td_checkpoint_find(const td_checkpoint *checkpoint,
                                    const char *name); /* or NULL */

/* Of a tensor that has a format, or whose shape has been checked. */
static inline uint64_t td_tensor_elements(const td_tensor *tensor)
{
    return tensor->shape[0] * tensor->shape[1] * tensor->shape[2] * tensor->shape[3];
}

/* Reads `count` elements from `first` on, both whole blocks, as the tensor's format has them.
 * Callable from any thread, and allocates nothing. */
tandem_status td_tensor_read(const td_tensor *tensor, uint64_t first, uint64_t count, void *out,
                             tandem_error *err);

/* Reads the first row of a tensor that has a format. */
tandem_status td_tensor_read_floats(const td_tensor *tensor, float *out, tandem_error *err);

/* For the formats' readers. The checkpoint owns the file. */
tandem_status td_checkpoint_add_file(td_checkpoint *checkpoint, const char *path,
                                     const td_file **out, tandem_error *err);
tandem_status td_checkpoint_add_tensor(td_checkpoint *checkpoint, const td_tensor *tensor,
                                       tandem_error *err);

/* True for any file of a source, which says for itself if one is missing. */
bool td_checkpoint_may_have(const td_checkpoint *checkpoint, const char *path);

/* False if the size is over the limit, or rows end inside a block. */
bool td_tensor_bytes(const td_tensor *tensor, uint64_t *out);

#endif
