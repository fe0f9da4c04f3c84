// Emulated 8- and 16-bit storage reads and writes whole words, so buffers and their ranges are rounded up.
#include "shim.h"

static VkDeviceSize padded(VkDeviceSize size) { return size == VK_WHOLE_SIZE ? size : (size + 3) & ~3ull; }

static VkBufferCreateInfo padded_buffer(VkBufferCreateInfo info) {
  const VkBufferUsageFlags2CreateInfo *wider = (void *)find_link(&info, TYPE_OF_VkBufferUsageFlags2CreateInfo);
  VkFlags by_shaders = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                       VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  if ((wider ? wider->usage : info.usage) & by_shaders) info.size = padded(info.size);
  return info;
}

VkResult caulk_CreateBuffer(VkDevice handle, const VkBufferCreateInfo *given, const void *allocator,
                            VkBuffer *buffer) {
  Device *device = device_of(handle);
  VkBufferCreateInfo info = padded_buffer(*given);
  VkResult result = device->CreateBuffer(handle, &info, allocator, buffer);
  if (result == VK_SUCCESS && info.size != given->size) {
    Arena arena = NULL;
    VkDeviceSize *size = duplicate(&arena, &given->size, sizeof *size);
    table_put(&device->odd_buffers, *buffer, size, arena);
  }
  return result;
}

void caulk_DestroyBuffer(VkDevice handle, VkBuffer buffer, const void *allocator) {
  Device *device = device_of(handle);
  table_drop(&device->odd_buffers, buffer);
  device->DestroyBuffer(handle, buffer, allocator);
}

void caulk_GetDeviceBufferMemoryRequirements(VkDevice handle, const VkDeviceBufferMemoryRequirements *given,
                                             void *requirements) {
  VkBufferCreateInfo buffer = padded_buffer(*given->pCreateInfo);
  VkDeviceBufferMemoryRequirements info = *given;
  info.pCreateInfo = &buffer;
  device_of(handle)->GetDeviceBufferMemoryRequirements(handle, &info, requirements);
}

// Filling a whole buffer leaves its last, partial word alone, as it would without the padding.
void caulk_CmdFillBuffer(VkCommandBuffer commands, VkBuffer buffer, VkDeviceSize offset, VkDeviceSize size,
                         uint32_t word) {
  const Device *device = device_of(commands);
  const VkDeviceSize *odd_size = size == VK_WHOLE_SIZE ? table_get(&device->odd_buffers, buffer) : NULL;
  if (odd_size) size = (*odd_size - offset) & ~3ull;
  if (size) device->CmdFillBuffer(commands, buffer, offset, size, word);
}

static bool is_buffer(VkDescriptorType type) {
  return type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER || type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC ||
         type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER || type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
}

// Copies nothing unless a range is odd.
static const VkWriteDescriptorSet *padded_writes(Arena *arena, uint32_t count, const VkWriteDescriptorSet *given) {
  VkWriteDescriptorSet *writes = NULL;
  for (uint32_t i = 0; i < count; i++) {
    VkDescriptorBufferInfo *buffers = NULL;
    for (uint32_t k = 0; is_buffer(given[i].descriptorType) && k < given[i].descriptorCount; k++) {
      VkDeviceSize range = given[i].pBufferInfo[k].range;
      if (padded(range) == range) continue;
      if (!writes) writes = duplicate(arena, given, count * sizeof *given);
      if (!buffers) buffers = duplicate(arena, given[i].pBufferInfo, given[i].descriptorCount * sizeof *buffers);
      buffers[k].range = padded(range);
      writes[i].pBufferInfo = buffers;
    }
  }
  return writes ? writes : given;
}

void caulk_UpdateDescriptorSets(VkDevice handle, uint32_t count, const VkWriteDescriptorSet *writes,
                                uint32_t copy_count, const void *copies) {
  Arena arena = NULL;
  device_of(handle)->UpdateDescriptorSets(handle, count, padded_writes(&arena, count, writes), copy_count, copies);
  release(arena);
}

void caulk_CmdPushDescriptorSet(VkCommandBuffer commands, VkPipelineBindPoint point, VkPipelineLayout layout,
                                uint32_t set, uint32_t count, const VkWriteDescriptorSet *writes) {
  Arena arena = NULL;
  writes = padded_writes(&arena, count, writes);
  device_of(commands)->CmdPushDescriptorSet(commands, point, layout, set, count, writes);
  release(arena);
}

void caulk_CmdPushDescriptorSet2(VkCommandBuffer commands, const VkPushDescriptorSetInfo *given) {
  Arena arena = NULL;
  VkPushDescriptorSetInfo info = *given;
  info.pDescriptorWrites = padded_writes(&arena, info.descriptorWriteCount, info.pDescriptorWrites);
  device_of(commands)->CmdPushDescriptorSet2(commands, &info);
  release(arena);
}

typedef struct {
  size_t size;  // of the data that it reads
  uint32_t count;
  const VkDescriptorUpdateTemplateEntry *entries;
} Template;

static size_t end_of(const VkDescriptorUpdateTemplateEntry *entry) {
  size_t each = sizeof(uint64_t);  // a buffer view or an acceleration structure
  if (!entry->descriptorCount) return 0;
  if (entry->descriptorType == VK_DESCRIPTOR_TYPE_INLINE_UNIFORM_BLOCK) return entry->offset + entry->descriptorCount;
  if (is_buffer(entry->descriptorType))
    each = sizeof(VkDescriptorBufferInfo);
  else if (entry->descriptorType <= VK_DESCRIPTOR_TYPE_STORAGE_IMAGE ||
           entry->descriptorType == VK_DESCRIPTOR_TYPE_INPUT_ATTACHMENT)
    each = sizeof(VkDescriptorImageInfo);
  return entry->offset + (entry->descriptorCount - 1) * entry->stride + each;
}

VkResult caulk_CreateDescriptorUpdateTemplate(VkDevice handle, const VkDescriptorUpdateTemplateCreateInfo *info,
                                              const void *allocator, VkDescriptorUpdateTemplate *made) {
  Device *device = device_of(handle);
  VkResult result = device->CreateDescriptorUpdateTemplate(handle, info, allocator, made);
  if (result != VK_SUCCESS) return result;
  Arena arena = NULL;
  Template *template = allocate(&arena, sizeof *template);
  template->count = info->descriptorUpdateEntryCount;
  template->entries = duplicate(&arena, info->pDescriptorUpdateEntries, template->count * sizeof *template->entries);
  for (uint32_t i = 0; i < template->count; i++)
    if (end_of(&template->entries[i]) > template->size) template->size = end_of(&template->entries[i]);
  table_put(&device->templates, *made, template, arena);
  return result;
}

void caulk_DestroyDescriptorUpdateTemplate(VkDevice handle, VkDescriptorUpdateTemplate template,
                                           const void *allocator) {
  Device *device = device_of(handle);
  table_drop(&device->templates, template);
  device->DestroyDescriptorUpdateTemplate(handle, template, allocator);
}

static const void *padded_data(Arena *arena, const Device *device, VkDescriptorUpdateTemplate handle,
                               const char *given) {
  const Template *template = table_get(&device->templates, handle);
  char *data = NULL;
  for (uint32_t i = 0; template && i < template->count; i++) {
    const VkDescriptorUpdateTemplateEntry *entry = &template->entries[i];
    for (uint32_t k = 0; is_buffer(entry->descriptorType) && k < entry->descriptorCount; k++) {
      size_t at = entry->offset + k * entry->stride + offsetof(VkDescriptorBufferInfo, range);
      VkDeviceSize range;
      memcpy(&range, given + at, sizeof range);
      if (padded(range) == range) continue;
      if (!data) data = duplicate(arena, given, template->size);
      memcpy(data + at, &(VkDeviceSize){padded(range)}, sizeof range);
    }
  }
  return data ? data : given;
}

void caulk_UpdateDescriptorSetWithTemplate(VkDevice handle, VkDescriptorSet set,
                                           VkDescriptorUpdateTemplate template, const void *data) {
  const Device *device = device_of(handle);
  Arena arena = NULL;
  device->UpdateDescriptorSetWithTemplate(handle, set, template, padded_data(&arena, device, template, data));
  release(arena);
}

void caulk_CmdPushDescriptorSetWithTemplate(VkCommandBuffer commands, VkDescriptorUpdateTemplate template,
                                            VkPipelineLayout layout, uint32_t set, const void *data) {
  const Device *device = device_of(commands);
  Arena arena = NULL;
  data = padded_data(&arena, device, template, data);
  device->CmdPushDescriptorSetWithTemplate(commands, template, layout, set, data);
  release(arena);
}

void caulk_CmdPushDescriptorSetWithTemplate2(VkCommandBuffer commands,
                                             const VkPushDescriptorSetWithTemplateInfo *given) {
  const Device *device = device_of(commands);
  Arena arena = NULL;
  VkPushDescriptorSetWithTemplateInfo info = *given;
  info.pData = padded_data(&arena, device, info.descriptorUpdateTemplate, info.pData);
  device->CmdPushDescriptorSetWithTemplate2(commands, &info);
  release(arena);
}
