/* The tensors that go with FP8 and NVFP4 weights. Their *scales* multiply them: one for all, one
 * for each expert or, in a folder, one for each block of rows and columns. There may also be a
 * scale to quantise a matrix's input by, which has no use here, since inputs are kept more exactly.
 */
#include <string.h>

#include "model/resolver.h"

#define USUAL_BLOCK 128U

static const td_tensor *find(td_resolver *r, const td_spelling *spelling, uint32_t layer,
                             uint32_t expert, const char *kind)
{
    const td_tensor *tensor = td_checkpoint_find(r->config->checkpoint,
                                                 td_name_of(r, spelling, layer, expert, kind).text);
    if (tensor)
        td_mark_used(r, tensor);
    return tensor;
}

/* A wrapper states it beside the text model's settings. */
static td_scales stated_block(td_config *config)
{
    const json_t *outer = json_object_get(config->checkpoint->settings, "quantization_config");
    const json_t *block =
        json_object_get(outer ? outer : json_object_get(config->s.object, "quantization_config"),
                        "weight_block_size");
    uint64_t rows = USUAL_BLOCK, cols = USUAL_BLOCK;
    if (block && !json_is_null(block) &&
        (json_array_size(block) != 2 ||
         !td_json_whole(json_array_get(block, 0), INT32_MAX, &rows) ||
         !td_json_whole(json_array_get(block, 1), INT32_MAX, &cols) || !rows || !cols ||
         cols % TD_FP8_BLOCK)) {
        td_settings_fail(&config->s, TANDEM_E_UNSUPPORTED,
                         "\"weight_block_size\" must list a number of rows, and a multiple of %u "
                         "columns",
                         TD_FP8_BLOCK);
        rows = cols = USUAL_BLOCK;
    }
    return (td_scales){NULL, (uint32_t)rows, (uint32_t)cols};
}

static td_scales fit(td_resolver *r, const td_tensor *tensor, const td_tensor *weights)
{
    const uint64_t *sides = weights->shape, count = td_tensor_elements(tensor);
    if (count == 1)
        return (td_scales){tensor, 0, (uint32_t)sides[0]};
    td_scales block = stated_block(r->config);
    block.tensor = tensor;
    const uint64_t grid[TD_MAX_TENSOR_RANK] = {TD_DIV_UP(sides[0], block.cols),
                                               TD_DIV_UP(sides[1], block.rows), sides[2], 1};
    if (!r->config->is_gguf && memcmp(tensor->shape, grid, sizeof(grid)) == 0)
        return block;
    if (count != sides[2])
        td_settings_fail(
            &r->config->s, TANDEM_E_FORMAT, "tensor %s must have one scale for each matrix%s",
            td_label_of(r, tensor).text,
            r->config->is_gguf ? "" : ", or for each block that \"weight_block_size\" gives");
    return (td_scales){tensor, (uint32_t)sides[1], (uint32_t)sides[0]};
}

td_scales td_take_scales(td_resolver *r, const td_spelling *spelling, uint32_t layer,
                         uint32_t expert, const td_tensor *weights)
{
    const td_scales none = {0};
    const bool is_gguf = r->config->is_gguf;
    if (!td_format_takes_scales(weights->format))
        return none;
    find(r, spelling, layer, expert, "input_scale");
    find(r, spelling, layer, expert, "activation_scale");

    /* Gemma 4's scales for its experts have this name, and the converter folds the two into one. */
    if (is_gguf && spelling->roles[0] == TD_ROLE_EXPERT_DOWN &&
        td_role_exists(r->spec, TD_ROLE_EXPERT_SCALES, layer))
        return none;

    const char *kind = is_gguf ? "scale" : "weight_scale_inv";
    const td_tensor *tensor = find(r, spelling, layer, expert, kind);
    if (!tensor && !is_gguf)
        tensor = find(r, spelling, layer, expert, "weight_scale");
    if (!tensor && !is_gguf) /* a GGUF leaves out scales of 1 */
        td_settings_fail(&r->config->s, TANDEM_E_FORMAT,
                         "tensor %s is missing, though its weights are of type %s",
                         td_name_of(r, spelling, layer, expert, kind).text, weights->type_name);
    if (!tensor)
        return none;
    if (!tensor->format || tensor->format->file_block > 1) {
        td_refuse_type(r, tensor, "which is not supported for scales;", "use another quantisation");
        return none;
    }
    return fit(r, tensor, weights);
}
