#include "formats/extents.h"

#include <stdlib.h>

#include "base/arith.h"
#include "formats/sniff.h"

#define SAMPLE_BYTES 4096U
#define SAMPLES 4U
#define MOST_SAMPLED_TENSORS 32U

static int by_offset(const void *left, const void *right)
{
    const td_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static tandem_status check_packing(const td_tensor *tensors, size_t count, uint64_t data_at,
                                   uint64_t alignment, tandem_error *err)
{
    const td_file *file = tensors->file;
    uint64_t end = data_at, padded_end = data_at;
    bool is_known = true;
    for (size_t i = 0; i < count; i++) {
        const td_tensor *tensor = &tensors[i];
        if (tensor->offset < padded_end || (is_known && tensor->offset > padded_end))
            return td_fail(err, TANDEM_E_FORMAT,
                           "%s: damaged: tensor %s starts at byte %" PRIu64
                           ", but %s%s ends at %" PRIu64 "; " TD_FETCH_AGAIN,
                           file->path, tensor->name, tensor->offset, i ? "tensor " : "the header",
                           i ? tensors[i - 1].name : "", padded_end);
        is_known = tensor->bytes != TD_UNKNOWN_BYTES;
        end = tensor->offset + (is_known ? tensor->bytes : 0);
        padded_end = data_at + TD_ROUND_UP(end - data_at, alignment);
    }
    if (end > file->size)
        return td_fail_cut_short(file, end, err);
    if (!is_known || file->size <= padded_end)
        return TANDEM_OK;
    TD_TRY(td_refuse_joined(file, padded_end, err));
    TD_TRY(td_refuse_joined(file, end, err));
    return td_fail(err, TANDEM_E_FORMAT,
                   "%s: too long, as after a download that resumed wrongly: expected %" PRIu64
                   " bytes, found %" PRIu64 "; " TD_FETCH_AGAIN,
                   file->path, padded_end, file->size);
}

static tandem_status sample_for_zeros(const td_tensor *tensor, bool *is_blank, tandem_error *err)
{
    static const char zeros[SAMPLE_BYTES];
    char sample[SAMPLE_BYTES];
    size_t size = TD_MIN(tensor->bytes, SAMPLE_BYTES);
    *is_blank = tensor->bytes != TD_UNKNOWN_BYTES;
    for (uint64_t i = 0; i < SAMPLES && *is_blank; i++) {
        uint64_t at = tensor->offset + (tensor->bytes - size) / (SAMPLES - 1) * i;
        TD_TRY(td_file_read(tensor->file, at, sample, size, err));
        *is_blank = memcmp(sample, zeros, size) == 0;
    }
    return TANDEM_OK;
}

/* Some downloaders give a file its whole size first. One blank matrix proves nothing, since merged
 * models have them; nor does a file that is blank throughout, which serves for planning. */
static tandem_status check_tail(const td_tensor *tensors, size_t count, tandem_error *err)
{
    bool is_blank = true;
    size_t matrices = 0;
    for (size_t i = 1; i <= TD_MIN(count, MOST_SAMPLED_TENSORS) && matrices < 2; i++) {
        TD_TRY(sample_for_zeros(&tensors[count - i], &is_blank, err));
        if (!is_blank)
            return TANDEM_OK;
        matrices += tensors[count - i].shape[1] > 1;
    }
    TD_TRY(sample_for_zeros(tensors, &is_blank, err));
    if (matrices < 2 || is_blank)
        return TANDEM_OK;
    return td_fail(err, TANDEM_E_FORMAT,
                   "%s: its last tensors are all zeros, as in an unfinished download; let it "
                   "finish, or " TD_FETCH_AGAIN,
                   tensors->file->path);
}

tandem_status td_check_extents(td_tensor *tensors, size_t count, uint64_t data_at,
                               uint64_t alignment, tandem_error *err)
{
    if (count == 0)
        return TANDEM_OK;
    qsort(tensors, count, sizeof(*tensors), by_offset);
    TD_TRY(check_packing(tensors, count, data_at, alignment, err));
    return tensors->file->source ? TANDEM_OK : check_tail(tensors, count, err);
}
