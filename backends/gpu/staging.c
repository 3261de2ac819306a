/* Where kernels cannot use upload and readback memory in place, each such buffer gets a shadow in
 * device memory. A program starts by copying the spans that it names there, since it may write only
 * a part of one, and ends by copying back those that it writes. */
#include "gpu/lower.h"

typedef struct staging {
    td_bytes before, after; /* td_dispatch */
    tandem_error *err;
} staging;

/* Adds the copy, unless the list has one that covers it. */
static tandem_status add_copy(td_bytes *list, td_copy copy, tandem_error *err)
{
    const td_dispatch *known = (const td_dispatch *)list->data;
    for (size_t i = 0; i < list->size / sizeof(*known); i++) {
        const td_copy *other = &known[i].copy;
        if (other->from == copy.from && other->from_offset == copy.from_offset &&
            other->size >= copy.size)
            return TANDEM_OK;
    }
    td_dispatch dispatch = {TD_DISPATCH_COPY, .copy = copy};
    return td_bytes_append(list, &dispatch, sizeof(dispatch)) ? TANDEM_OK : td_fail_no_memory(err);
}

static tandem_status redirect(staging *s, td_span *span, bool is_written)
{
    td_buffer *buffer = span->buffer;
    if (!buffer->mapped)
        return TANDEM_OK;
    if (!buffer->shadow)
        TD_TRY(td_buffer_create(buffer->device, TD_MEMORY_DEVICE, buffer->size, &buffer->shadow,
                                s->err));
    span->buffer = buffer->shadow;
    uint64_t at = span->offset;
    td_copy in = {.from = buffer,
                  .to = buffer->shadow,
                  .from_offset = at,
                  .to_offset = at,
                  .size = span->size};
    TD_TRY(add_copy(&s->before, in, s->err));
    if (!is_written)
        return TANDEM_OK;
    td_copy out = in;
    out.from = buffer->shadow;
    out.to = buffer;
    return add_copy(&s->after, out, s->err);
}

static tandem_status redirect_all(staging *s, td_dispatch *dispatch)
{
    if (dispatch->kind == TD_DISPATCH_GEMM) /* its other two are in the workspace */
        return redirect(s, &dispatch->gemm.in, false);
    const td_kernel_traits *traits = td_kernel_traits_of(dispatch->form.kernel);
    for (uint32_t i = 0; i < traits->bindings; i++)
        TD_TRY(redirect(s, &dispatch->buffers.bindings[i], traits->written >> i & 1));
    return TANDEM_OK;
}

tandem_status td_lower_staging(td_lowering *l)
{
    staging s = {.err = l->err};
    tandem_status status = TANDEM_OK;
    for (size_t i = 0; !status && i < l->dispatches.size / sizeof(td_dispatch); i++)
        status = redirect_all(&s, (td_dispatch *)l->dispatches.data + i);
    if (!status && !(td_bytes_append(&s.before, l->dispatches.data, l->dispatches.size) &&
                     td_bytes_append(&s.before, s.after.data, s.after.size)))
        status = td_fail_no_memory(l->err);
    td_bytes_free(&s.after);
    td_bytes_free(&l->dispatches);
    l->dispatches = s.before;
    return status;
}
