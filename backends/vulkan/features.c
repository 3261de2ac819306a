/* The optional features that the tuned kernels need: finding them, and turning them on. */
#include <string.h>

#include "vulkan/internal.h"

#define DOT_PRODUCT VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME
#define SIZE_CONTROL VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME
#define MAX_SHAPES 128U
#define DOT_VARIANTS (TD_VARIANT_BIT(TD_VARIANT_GEMV) | TD_VARIANT_BIT(TD_VARIANT_GEMM_INT8))
#define MATRIX_ATTENTION TD_VARIANT_BIT(TD_VARIANT_ATTENTION_MATRIX)

typedef struct feature_chain {
    VkPhysicalDeviceVulkan12Features core;
    VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dot;
    VkPhysicalDeviceSubgroupSizeControlFeaturesEXT sizes;
#if TD_HAVE_MATRIX
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
#endif
    const char *extensions[3];
    uint32_t extension_count;
} feature_chain;

static void add(feature_chain *chain, void *features, VkStructureType type, const char *extension)
{
    VkBaseOutStructure link = {type, chain->core.pNext};
    memcpy(features, &link, sizeof(link));
    chain->core.pNext = features;
    chain->extensions[chain->extension_count++] = extension;
}

static void link_chain(feature_chain *chain, bool has_dot, bool has_matrix)
{
    *chain = (feature_chain){.core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    if (has_dot)
        add(chain, &chain->dot,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR, DOT_PRODUCT);
    if (!has_matrix)
        return;
    add(chain, &chain->sizes, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT,
        SIZE_CONTROL);
#if TD_HAVE_MATRIX
    add(chain, &chain->matrix, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
        VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
#endif
}

#if TD_HAVE_MATRIX
/* The largest product of f16 with f32 sums whose sides are 8 or 16. */
static bool find_shape(const td_vk *vk, td_vk_adapter *adapter)
{
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)vk->find(
            vk->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    VkCooperativeMatrixPropertiesKHR shapes[MAX_SHAPES];
    uint32_t count = MAX_SHAPES, *best = adapter->limits.matrix_shape;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){
            .sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    if (!list || list(adapter->handle, &count, shapes) < 0)
        return false;
    for (const VkCooperativeMatrixPropertiesKHR *s = shapes; s < shapes + count; s++) {
        uint32_t sides[3] = {s->MSize, s->NSize, s->KSize};
        bool is_usable = s->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && s->BType == s->AType &&
                         s->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && s->ResultType == s->CType &&
                         s->scope == VK_SCOPE_SUBGROUP_KHR && !s->saturatingAccumulation;
        for (size_t i = 0; i < 3; i++)
            is_usable &= sides[i] == 8 || sides[i] == 16;
        if (is_usable && sides[0] * sides[1] * sides[2] > best[0] * best[1] * best[2])
            memcpy(best, sides, sizeof(sides));
    }
    return best[0] > 0;
}
#endif

/* Sets the least width that a kernel may meet. Gives the width to name for cooperative matrices, or
 * 0 if none can be named. That too is the least: Intel's matrix units take no other, and on AMD's
 * a subgroup of 64 holds each factor twice. */
static uint32_t read_subgroups(const td_vk *vk, td_vk_adapter *adapter, bool has_control)
{
    VkPhysicalDeviceSubgroupSizeControlPropertiesEXT sizes = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT};
    VkPhysicalDeviceSubgroupProperties subgroups = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES,
        .pNext = has_control ? &sizes : NULL};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = &subgroups};
    vk->GetPhysicalDeviceProperties2(adapter->handle, &all);
    if ((subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
        (subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT))
        adapter->info.limits.subgroup =
            has_control ? sizes.minSubgroupSize : subgroups.subgroupSize;
    bool can_name =
        (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
        (uint64_t)sizes.minSubgroupSize * sizes.maxComputeWorkgroupSubgroups >= TD_GROUP_SIZE;
    return can_name ? sizes.minSubgroupSize : 0;
}

void td_vk_find_features(const td_vk *vk, td_vk_adapter *adapter)
{
    bool has_control = td_vk_has_extension(vk, adapter->handle, SIZE_CONTROL);
    bool has_matrix = TD_HAVE_MATRIX && has_control &&
                      td_vk_has_extension(vk, adapter->handle, "VK_KHR_cooperative_matrix");
    feature_chain chain;
    link_chain(&chain, td_vk_has_extension(vk, adapter->handle, DOT_PRODUCT), has_matrix);
    VkPhysicalDeviceFeatures2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                     .pNext = &chain.core};
    vk->GetPhysicalDeviceFeatures2(adapter->handle, &all);

    td_device_info *info = &adapter->info;
    adapter->limits.matrix_subgroup = read_subgroups(vk, adapter, has_control);
    info->limits.has_f16 = chain.core.shaderFloat16;
    info->limits.has_int8 = chain.dot.shaderIntegerDotProduct;
    if (info->limits.subgroup)
        info->variants |= TD_VARIANT_BIT(TD_VARIANT_ATTENTION_GROUPED);
    if (info->limits.subgroup && info->limits.has_int8)
        info->variants |= DOT_VARIANTS;
#if TD_HAVE_MATRIX
    /* lavapipe 26 offers them with subgroups of 16 too, but its compiler then crashes. */
    bool compiles = info->kind != TD_DEVICE_SOFTWARE || info->limits.subgroup == 8;
    bool has_width = adapter->limits.matrix_subgroup && chain.sizes.subgroupSizeControl &&
                     chain.sizes.computeFullSubgroups;
    bool has_model = chain.core.vulkanMemoryModel && chain.core.vulkanMemoryModelDeviceScope;
    if (compiles && has_width && chain.matrix.cooperativeMatrix && has_model &&
        info->limits.has_f16 && find_shape(vk, adapter))
        info->variants |= TD_MATRIX_VARIANTS | (info->limits.subgroup >= 4 ? MATRIX_ATTENTION : 0);
#endif

    /* They are slower than plain arithmetic on Arc Alchemist, and on AMD's driver before RDNA 3. */
    info->doubtful_variants = info->variants & (TD_MATRIX_VARIANTS | MATRIX_ATTENTION);
}

tandem_status td_vk_create_device(td_vk_device *gpu, const td_device_info *info,
                                  VkDeviceCreateInfo create, tandem_error *err)
{
    uint32_t variants = info->variants & gpu->adapter.info.variants;
    bool has_dot = info->limits.has_int8 && (variants & DOT_VARIANTS);
    bool has_matrix = info->limits.has_f16 && (variants & (TD_MATRIX_VARIANTS | MATRIX_ATTENTION));
    feature_chain chain;
    link_chain(&chain, has_dot, has_matrix);
    chain.core.timelineSemaphore = chain.dot.shaderIntegerDotProduct = VK_TRUE;
    chain.core.shaderFloat16 = chain.core.vulkanMemoryModel = has_matrix;
    /* Under that model, the other kernels' fences between work-groups need this too. */
    chain.core.vulkanMemoryModelDeviceScope = has_matrix;
    chain.sizes.subgroupSizeControl = chain.sizes.computeFullSubgroups = VK_TRUE;
#if TD_HAVE_MATRIX
    chain.matrix.cooperativeMatrix = VK_TRUE;
#endif
    create.pNext = &chain.core;
    create.enabledExtensionCount = chain.extension_count;
    create.ppEnabledExtensionNames = chain.extensions;
    VkDevice handle;
    TD_TRY(TD_VK_CALL(&gpu->vk, err, CreateDevice, gpu->adapter.handle, &create, NULL, &handle));
    gpu->handle = handle;
    return TANDEM_OK;
}
