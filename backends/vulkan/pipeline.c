/* Pipelines, compiled from the embedded SPIR-V when a program first needs them. All share one
 * layout: TD_MAX_BINDINGS storage buffers, and the kernel's arguments as push constants. */
#include <string.h>

#include "vulkan/internal.h"

#include "spirv/attention.h"
#include "spirv/attention_sum.h"
#include "spirv/combine.h"
#include "spirv/embed.h"
#include "spirv/matmul.h"
#include "spirv/merge.h"
#include "spirv/move_rows.h"
#include "spirv/norm.h"
#include "spirv/rope_kv.h"
#include "spirv/route.h"
#include "spirv/sample.h"

static const struct {
    const uint32_t *words;
    size_t bytes;
} spirv[TD_KERNELS] = {
    [TD_KERNEL_EMBED] = {td_spirv_embed, sizeof(td_spirv_embed)},
    [TD_KERNEL_NORM] = {td_spirv_norm, sizeof(td_spirv_norm)},
    [TD_KERNEL_MATMUL] = {td_spirv_matmul, sizeof(td_spirv_matmul)},
    [TD_KERNEL_ROPE_KV] = {td_spirv_rope_kv, sizeof(td_spirv_rope_kv)},
    [TD_KERNEL_ATTENTION] = {td_spirv_attention, sizeof(td_spirv_attention)},
    [TD_KERNEL_ATTENTION_SUM] = {td_spirv_attention_sum, sizeof(td_spirv_attention_sum)},
    [TD_KERNEL_MERGE] = {td_spirv_merge, sizeof(td_spirv_merge)},
    [TD_KERNEL_ROUTE] = {td_spirv_route, sizeof(td_spirv_route)},
    [TD_KERNEL_COMBINE] = {td_spirv_combine, sizeof(td_spirv_combine)},
    [TD_KERNEL_MOVE_ROWS] = {td_spirv_move_rows, sizeof(td_spirv_move_rows)},
    [TD_KERNEL_SAMPLE] = {td_spirv_sample, sizeof(td_spirv_sample)},
};

typedef struct entry {
    td_form form;
    VkPipeline pipeline;
} entry;

tandem_status td_vk_pipelines_init(td_vk_device *gpu, tandem_error *err)
{
    VkDescriptorSetLayoutBinding bindings[TD_MAX_BINDINGS];
    for (uint32_t i = 0; i < TD_MAX_BINDINGS; i++)
        bindings[i] = (VkDescriptorSetLayoutBinding){i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                                     VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo set_info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .bindingCount = TD_MAX_BINDINGS,
        .pBindings = bindings,
    };
    VkDescriptorSetLayout set_layout;
    TD_TRY(TD_VK_CALL(&gpu->vk, err, CreateDescriptorSetLayout, gpu->handle, &set_info, NULL,
                      &set_layout));
    gpu->set_layout = set_layout;

    VkPushConstantRange args = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(td_kernel_args)};
    VkPipelineLayoutCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .setLayoutCount = 1,
        .pSetLayouts = &set_layout,
        .pushConstantRangeCount = 1,
        .pPushConstantRanges = &args,
    };
    VkPipelineLayout layout;
    TD_TRY(TD_VK_CALL(&gpu->vk, err, CreatePipelineLayout, gpu->handle, &info, NULL, &layout));
    gpu->pipeline_layout = layout;
    return TANDEM_OK;
}

void td_vk_pipelines_destroy(td_vk_device *gpu)
{
    const entry *entries = (const entry *)gpu->pipelines.data;
    for (size_t i = 0; i < gpu->pipelines.size / sizeof(entry); i++)
        gpu->vk.DestroyPipeline(gpu->handle, entries[i].pipeline, NULL);
    td_bytes_free(&gpu->pipelines);
    gpu->vk.DestroyPipelineLayout(gpu->handle, gpu->pipeline_layout, NULL);
    gpu->vk.DestroyDescriptorSetLayout(gpu->handle, gpu->set_layout, NULL);
}

static tandem_status compile(td_vk_device *gpu, const td_form *form, VkPipeline *out,
                             tandem_error *err)
{
    VkShaderModuleCreateInfo module_info = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
        .codeSize = spirv[form->kernel].bytes,
        .pCode = spirv[form->kernel].words,
    };
    VkShaderModule module;
    TD_TRY(TD_VK_CALL(&gpu->vk, err, CreateShaderModule, gpu->handle, &module_info, NULL, &module));

    VkSpecializationMapEntry map[TD_CONSTANTS];
    for (uint32_t i = 0; i < TD_CONSTANTS; i++)
        map[i] = (VkSpecializationMapEntry){i, 4 * i, 4};
    VkSpecializationInfo constants = {TD_CONSTANTS, map, sizeof(form->constants), form->constants};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage =
            {
                .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = "main",
                .pSpecializationInfo = &constants,
            },
        .layout = gpu->pipeline_layout,
    };
    tandem_status status = TD_VK_CALL(&gpu->vk, err, CreateComputePipelines, gpu->handle,
                                      VK_NULL_HANDLE, 1, &info, NULL, out);
    gpu->vk.DestroyShaderModule(gpu->handle, module, NULL);
    return status;
}

tandem_status td_vk_pipeline(td_vk_device *gpu, const td_form *form, VkPipeline *out,
                             tandem_error *err)
{
    const entry *entries = (const entry *)gpu->pipelines.data;
    for (size_t i = 0; i < gpu->pipelines.size / sizeof(entry); i++) {
        if (memcmp(&entries[i].form, form, sizeof(*form)) == 0) {
            *out = entries[i].pipeline;
            return TANDEM_OK;
        }
    }
    if (!td_bytes_reserve(&gpu->pipelines, sizeof(entry)))
        return td_fail_no_memory(err);
    TD_TRY(compile(gpu, form, out, err));
    td_bytes_append(&gpu->pipelines, &(entry){*form, *out}, sizeof(entry));
    return TANDEM_OK;
}
