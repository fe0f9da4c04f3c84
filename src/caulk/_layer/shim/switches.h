// Where Vulkan keeps each feature and limit that the helper can change.
#pragma once
#include "shim.h"

typedef struct {
  const char *name;
  size_t offset;
} Field;

// A chained structure. A driver knows it if it has the extension, or Vulkan 1.`core` where that is not 0.
typedef struct {
  VkStructureType type;
  size_t size;
  const char *extension;
  uint32_t core;
  Field fields[15];  // up to the first without a name
} Structure;

#define F(T, name) {#name, offsetof(T, name)}
#define CORE(name) {#name, offsetof(VkPhysicalDeviceFeatures2, features.name)}
#define STORAGE16(T) \
  F(T, storageBuffer16BitAccess), F(T, uniformAndStorageBuffer16BitAccess), F(T, storagePushConstant16)
#define STORAGE8(T) \
  F(T, storageBuffer8BitAccess), F(T, uniformAndStorageBuffer8BitAccess), F(T, storagePushConstant8)
#define POINTERS(T) F(T, variablePointersStorageBuffer), F(T, variablePointers)
#define NARROW(T) F(T, shaderFloat16), F(T, shaderInt8)
#define ATOMICS64(T) F(T, shaderBufferInt64Atomics), F(T, shaderSharedInt64Atomics)
#define IMAGES64(T) F(T, shaderImageInt64Atomics), F(T, sparseImageInt64Atomics)
#define EXTENDED(T) F(T, shaderSubgroupExtendedTypes)
#define ADDRESSES(T) \
  F(T, bufferDeviceAddress), F(T, bufferDeviceAddressCaptureReplay), F(T, bufferDeviceAddressMultiDevice)
#define MODEL(T) \
  F(T, vulkanMemoryModel), F(T, vulkanMemoryModelDeviceScope), \
      F(T, vulkanMemoryModelAvailabilityVisibilityChains)
#define BOTH(T, name) F(T, shaderBuffer##name), F(T, shaderShared##name)
#define FLOATS(T) \
  BOTH(T, Float32Atomics), BOTH(T, Float32AtomicAdd), BOTH(T, Float64Atomics), BOTH(T, Float64AtomicAdd)
#define MORE_FLOATS(T) \
  BOTH(T, Float16Atomics), BOTH(T, Float16AtomicAdd), BOTH(T, Float16AtomicMinMax), \
      BOTH(T, Float32AtomicMinMax), BOTH(T, Float64AtomicMinMax)
#define MATRICES(T) F(T, cooperativeMatrix), F(T, cooperativeMatrixRobustBufferAccess)
#define BFLOATS(T) \
  F(T, shaderBFloat16Type), F(T, shaderBFloat16DotProduct), F(T, shaderBFloat16CooperativeMatrix)
#define BASIC(T) CORE(shaderInt16), CORE(shaderInt64), CORE(shaderFloat64)
#define VULKAN11(T) STORAGE16(T), POINTERS(T)
#define VULKAN12(T) STORAGE8(T), NARROW(T), ATOMICS64(T), EXTENDED(T), ADDRESSES(T), MODEL(T)
#define STRUCTURE(T, extension, core, fields) {TYPE_OF_##T, sizeof(T), extension, core, {fields(T)}}

static const Structure FEATURES[] = {
    STRUCTURE(VkPhysicalDeviceFeatures2, NULL, 0, BASIC),
    STRUCTURE(VkPhysicalDeviceVulkan11Features, NULL, 0, VULKAN11),
    STRUCTURE(VkPhysicalDeviceVulkan12Features, NULL, 0, VULKAN12),
    STRUCTURE(VkPhysicalDevice16BitStorageFeatures, "VK_KHR_16bit_storage", 1, STORAGE16),
    STRUCTURE(VkPhysicalDeviceVariablePointersFeatures, "VK_KHR_variable_pointers", 1, POINTERS),
    STRUCTURE(VkPhysicalDevice8BitStorageFeatures, "VK_KHR_8bit_storage", 2, STORAGE8),
    STRUCTURE(VkPhysicalDeviceShaderFloat16Int8Features, "VK_KHR_shader_float16_int8", 2, NARROW),
    STRUCTURE(VkPhysicalDeviceShaderAtomicInt64Features, "VK_KHR_shader_atomic_int64", 2, ATOMICS64),
    STRUCTURE(VkPhysicalDeviceShaderSubgroupExtendedTypesFeatures, "VK_KHR_shader_subgroup_extended_types", 2,
              EXTENDED),
    STRUCTURE(VkPhysicalDeviceBufferDeviceAddressFeatures, "VK_KHR_buffer_device_address", 2, ADDRESSES),
    STRUCTURE(VkPhysicalDeviceVulkanMemoryModelFeatures, "VK_KHR_vulkan_memory_model", 2, MODEL),
    STRUCTURE(VkPhysicalDeviceShaderImageAtomicInt64FeaturesEXT, "VK_EXT_shader_image_atomic_int64", 0,
              IMAGES64),
    STRUCTURE(VkPhysicalDeviceShaderAtomicFloatFeaturesEXT, "VK_EXT_shader_atomic_float", 0, FLOATS),
    STRUCTURE(VkPhysicalDeviceShaderAtomicFloat2FeaturesEXT, "VK_EXT_shader_atomic_float2", 0, MORE_FLOATS),
    STRUCTURE(VkPhysicalDeviceCooperativeMatrixFeaturesKHR, "VK_KHR_cooperative_matrix", 0, MATRICES),
    STRUCTURE(VkPhysicalDeviceShaderBfloat16FeaturesKHR, "VK_KHR_shader_bfloat16", 0, BFLOATS),
};

#define LIMIT(name) F(VkPhysicalDeviceLimits, name)
static const Field LIMITS[] = {
    LIMIT(maxComputeWorkGroupInvocations), LIMIT(maxComputeWorkGroupSize[0]),
    LIMIT(maxComputeWorkGroupSize[1]),     LIMIT(maxComputeWorkGroupSize[2]),
    LIMIT(maxComputeWorkGroupCount[0]),    LIMIT(maxComputeWorkGroupCount[1]),
    LIMIT(maxComputeWorkGroupCount[2]),    LIMIT(maxComputeSharedMemorySize),
    LIMIT(maxStorageBufferRange),          LIMIT(maxPerStageDescriptorStorageBuffers),
    LIMIT(maxPushConstantsSize),
};

#define SUBGROUPS(T, size, stages, operations) \
  {"subgroupSize", offsetof(T, size)}, {"subgroupStages", offsetof(T, stages)}, \
      {"subgroupOperations", offsetof(T, operations)}
#define SUBGROUPS_ALONE(T) SUBGROUPS(T, subgroupSize, supportedStages, supportedOperations)
#define SUBGROUPS_IN_CORE(T) SUBGROUPS(T, subgroupSize, subgroupSupportedStages, subgroupSupportedOperations)
#define SIZE_CONTROL(T) \
  F(T, minSubgroupSize), F(T, maxSubgroupSize), F(T, maxComputeWorkgroupSubgroups), \
      F(T, requiredSubgroupSizeStages)

static const Structure PROPERTIES[] = {
    STRUCTURE(VkPhysicalDeviceSubgroupProperties, NULL, 0, SUBGROUPS_ALONE),
    STRUCTURE(VkPhysicalDeviceVulkan11Properties, NULL, 0, SUBGROUPS_IN_CORE),
    STRUCTURE(VkPhysicalDeviceSubgroupSizeControlProperties, NULL, 0, SIZE_CONTROL),
    STRUCTURE(VkPhysicalDeviceVulkan13Properties, NULL, 0, SIZE_CONTROL),
};
