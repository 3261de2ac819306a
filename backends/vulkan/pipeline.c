/* Pipelines, compiled from the embedded SPIR-V when a program first needs them. All share one
 * layout: `max_bindings` storage buffers, and the kernel's arguments as push constants. */
#include "os/cache.h"
#include "vulkan/internal.h"

/* Entries of older builds stay in a cache for ever, so a large one is started anew. */
#define MAX_CACHE_BYTES (64 * TD_MIB)

/* A driver ignores data that is not its own, but may crash on damaged data: hence the checksum. */
static tandem_status load_cache(td_vk_device *gpu, tandem_error *err)
{
    gpu->cache_key = td_hash_bytes(td_hash_text(0, gpu->adapter.info.name), gpu->adapter.cache_uuid,
                                   VK_UUID_SIZE);
    size_t bytes = 0;
    void *data = td_cache_load("vulkan", gpu->cache_key, &bytes);
    gpu->cache_bytes = data && bytes < MAX_CACHE_BYTES ? bytes : 0;
    VkPipelineCacheCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
        .initialDataSize = gpu->cache_bytes,
        .pInitialData = data,
    };
    VkPipelineCache cache;
    tandem_status status =
        TD_VK_CALL(&gpu->vk, err, CreatePipelineCache, gpu->handle, &info, NULL, &cache);
    gpu->cache = status ? VK_NULL_HANDLE : cache;
    td_free(data);
    return status;
}

static void store_cache(td_vk_device *gpu)
{
    size_t bytes = 0;
    if (!gpu->cache ||
        gpu->vk.GetPipelineCacheData(gpu->handle, gpu->cache, &bytes, NULL) != VK_SUCCESS ||
        bytes <= gpu->cache_bytes)
        return;
    void *data = td_zalloc(bytes);
    if (data && gpu->vk.GetPipelineCacheData(gpu->handle, gpu->cache, &bytes, data) == VK_SUCCESS)
        td_cache_store("vulkan", gpu->cache_key, data, bytes);
    td_free(data);
}

tandem_status td_vk_pipelines_init(td_vk_device *gpu, tandem_error *err)
{
    VkDescriptorSetLayoutBinding bindings[TD_MAX_BINDINGS];
    for (uint32_t i = 0; i < TD_MAX_BINDINGS; i++)
        bindings[i] = (VkDescriptorSetLayoutBinding){i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                                     VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo set_info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .bindingCount = gpu->adapter.limits.max_bindings,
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
    return load_cache(gpu, err);
}

static void destroy(td_gpu *common, void *pipeline)
{
    td_vk_device *gpu = (td_vk_device *)common;
    gpu->vk.DestroyPipeline(gpu->handle, pipeline, NULL);
}

void td_vk_pipelines_destroy(td_vk_device *gpu)
{
    store_cache(gpu);
    td_gpu_release(&gpu->common, destroy);
    gpu->vk.DestroyPipelineCache(gpu->handle, gpu->cache, NULL);
    gpu->vk.DestroyPipelineLayout(gpu->handle, gpu->pipeline_layout, NULL);
    gpu->vk.DestroyDescriptorSetLayout(gpu->handle, gpu->set_layout, NULL);
}

/* The values of a form's specialisation constants, and where each lies. */
typedef struct specialisation {
    uint32_t values[TD_CONSTANTS + 1];
    VkSpecializationMapEntry map[TD_CONSTANTS + 1];
} specialisation;

static specialisation specialise(const td_vk_adapter *adapter, const td_form *form)
{
    specialisation s;
    memcpy(s.values, &form->constants, sizeof(form->constants));
    s.values[TD_CONSTANTS] = adapter->may_flush_f16;
    for (uint32_t i = 0; i <= TD_CONSTANTS; i++)
        s.map[i] = (VkSpecializationMapEntry){i < TD_CONSTANTS ? i : TD_VK_MAY_FLUSH_ID, 4 * i, 4};
    return s;
}

static tandem_status compile(td_gpu *common, const td_form *form, void **out, tandem_error *err)
{
    td_vk_device *gpu = (td_vk_device *)common;
    const td_blob *spirv = td_blob_find(td_vk_spirv, td_kernel_traits_of(form->kernel)->name);
    VkShaderModuleCreateInfo module_info = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
        .codeSize = td_blob_bytes(spirv),
        .pCode = (const uint32_t *)spirv->start,
    };
    VkShaderModule module;
    TD_TRY(TD_VK_CALL(&gpu->vk, err, CreateShaderModule, gpu->handle, &module_info, NULL, &module));

    specialisation s = specialise(&gpu->adapter, form);
    VkSpecializationInfo constants = {TD_COUNT(s.map), s.map, sizeof(s.values), s.values};

    /* Cooperative matrices need whole subgroups, of the width that the kernel is laid out for. */
    bool has_matrices = form->constants.matrix_m != 0;
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT width = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
        .requiredSubgroupSize = form->constants.subgroup,
    };
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage =
            {
                .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = has_matrices ? &width : NULL,
                .flags = has_matrices
                             ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT
                             : 0,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = "main",
                .pSpecializationInfo = &constants,
            },
        .layout = gpu->pipeline_layout,
    };
    VkPipeline pipeline = VK_NULL_HANDLE;
    tandem_status status = TD_VK_CALL(&gpu->vk, err, CreateComputePipelines, gpu->handle,
                                      gpu->cache, 1, &info, NULL, &pipeline);
    gpu->vk.DestroyShaderModule(gpu->handle, module, NULL);
    *out = pipeline;
    return status;
}

tandem_status td_vk_pipeline(td_vk_device *gpu, const td_form *form, VkPipeline *out,
                             tandem_error *err)
{
    void *pipeline;
    TD_TRY(td_gpu_compile(&gpu->common, form, compile, &pipeline, err));
    *out = pipeline;
    return TANDEM_OK;
}
