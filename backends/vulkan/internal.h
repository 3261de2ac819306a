/* The objects that the Vulkan backend's files share. */
#ifndef TD_VULKAN_INTERNAL_H
#define TD_VULKAN_INTERNAL_H

#include "gpu/blob.h"
#include "gpu/dispatch.h"
#include "vulkan/backend.h"
#include "vulkan/loader.h"

/* Copies in flight on a queue. The expert cache keeps eight, and a step must not wait for those. */
#define TD_VK_COPY_RING 12U

/* Of the specialisation constant in shaders/halves.glsl. */
#define TD_VK_MAY_FLUSH_ID 1000U

extern const td_blob td_vk_spirv[];

/* A usable physical device. */
typedef struct td_vk_adapter {
    VkPhysicalDevice handle;
    td_device_info info;
    td_gpu_limits limits;
    VkPhysicalDeviceMemoryProperties memory;
    uint32_t families[2];    /* by td_queue; equal if there is no family just for transfers */
    uint32_t timestamp_bits; /* of the compute queue; 0 if it has no clock */
    float timestamp_ns;
    uint64_t atom_bytes; /* the unit in which incoherent memory is invalidated */
    bool may_flush_f16;  /* its subnormals, in conversions */
    uint8_t cache_uuid[VK_UUID_SIZE];
} td_vk_adapter;

typedef struct td_vk_queue {
    VkQueue handle;
    VkSemaphore timeline; /* counts the completed tickets */
    VkCommandPool pool;
    VkCommandBuffer copies[TD_VK_COPY_RING]; /* recorded anew, in turn */
    uint64_t copy_serials[TD_VK_COPY_RING];
    uint32_t next_copy;
} td_vk_queue;

typedef struct td_vk_buffer {
    td_buffer base;
    VkBuffer handle;
    VkDeviceMemory memory;
    bool is_incoherent;
} td_vk_buffer;

typedef struct td_vk_device {
    td_gpu common;
    td_vk vk;
    td_vk_adapter adapter;
    VkDevice handle;
    td_vk_queue queues[2];
    td_bytes stale; /* readback.c's */

    td_program *recent[TD_TIMED_RUNS]; /* by serial */

    VkDescriptorSetLayout set_layout;
    VkPipelineLayout pipeline_layout;
    VkPipelineCache cache;
    uint64_t cache_key;
    size_t cache_bytes; /* as loaded */
} td_vk_device;

struct td_program {
    VkDescriptorPool descriptors;
    VkCommandBuffer commands;
    VkQueryPool timestamps; /* its start and end; optional */
    uint64_t last_serial;
    td_bytes readback; /* td_span: what it writes of incoherent memory */
};

static inline VkBuffer td_vk_handle(const td_buffer *buffer)
{
    return ((const td_vk_buffer *)buffer)->handle;
}

/* adapter.c: fills in the index-th usable device, or says why there is none. */
tandem_status td_vk_find_adapter(const td_vk *vk, uint32_t index, td_vk_adapter *out,
                                 tandem_error *err);

bool td_vk_has_extension(const td_vk *vk, VkPhysicalDevice handle, const char *name);

/* features.c. A device gets only the features that its variants and limits call for. */
void td_vk_find_features(const td_vk *vk, td_vk_adapter *adapter);
tandem_status td_vk_create_device(td_vk_device *gpu, const td_device_info *info,
                                  VkDeviceCreateInfo create, tandem_error *err);

/* buffer.c */
uint32_t td_vk_memory_type(const VkPhysicalDeviceMemoryProperties *memory, uint32_t allowed,
                           td_memory kind); /* TD_NONE if there is none */
tandem_status td_vk_buffer_create(td_device *dev, td_memory kind, uint64_t bytes, void *borrow,
                                  td_buffer **out, tandem_error *err);
void td_vk_buffer_destroy(td_device *dev, td_buffer *base);

/* readback.c. A submission is noted before it is made, and td_vk_invalidate() follows each wait. */
tandem_status td_vk_list_readback(td_program *program, const td_dispatch *dispatch,
                                  tandem_error *err);
tandem_status td_vk_note_run(td_vk_device *gpu, const td_program *program, td_ticket ticket,
                             tandem_error *err);
tandem_status td_vk_note_copies(td_vk_device *gpu, const td_copy *copies, size_t count,
                                td_ticket ticket, tandem_error *err);
tandem_status td_vk_invalidate(td_vk_device *gpu, tandem_error *err);
void td_vk_forget_readback(td_vk_device *gpu, const td_buffer *buffer);

/* pipeline.c: the device keeps each pipeline until it is closed. */
tandem_status td_vk_pipelines_init(td_vk_device *gpu, tandem_error *err);
void td_vk_pipelines_destroy(td_vk_device *gpu);
tandem_status td_vk_pipeline(td_vk_device *gpu, const td_form *form, VkPipeline *out,
                             tandem_error *err);

/* program.c */
tandem_status td_vk_program_create(td_device *dev, const td_op *ops, size_t count, td_program **out,
                                   tandem_error *err);
void td_vk_program_destroy(td_device *dev, td_program *program);

/* queue.c. Commands between begin and end follow all earlier ones of their queue, and the host
 * sees what they write. */
tandem_status td_vk_queues_init(td_vk_device *gpu, tandem_error *err);
void td_vk_queues_destroy(td_vk_device *gpu);
tandem_status td_vk_commands_create(td_vk_device *gpu, td_queue queue, VkCommandBuffer *out,
                                    tandem_error *err);
tandem_status td_vk_commands_begin(td_vk_device *gpu, VkCommandBuffer commands, tandem_error *err);
tandem_status td_vk_commands_end(td_vk_device *gpu, VkCommandBuffer commands, tandem_error *err);
void td_vk_dispatch_barrier(td_vk_device *gpu, VkCommandBuffer commands, bool involves_copy);
void td_vk_record_copies(td_vk_device *gpu, VkCommandBuffer commands, const td_copy *copies,
                         size_t count);
tandem_status td_vk_run(td_device *dev, td_program *program, td_ticket after, td_ticket ticket,
                        tandem_error *err);
tandem_status td_vk_copy(td_device *dev, const td_copy *copies, size_t count, td_ticket after,
                         td_ticket ticket, tandem_error *err);
tandem_status td_vk_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns, uint64_t *busy_ns,
                         tandem_error *err);

#endif
