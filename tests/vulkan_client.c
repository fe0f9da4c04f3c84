// A Vulkan program that knows nothing of Caulk, and tears down everything that it makes.
//
//   vulkan_client [OPTION]... MODULE.spv KIND:FILE...
//
// The nth file is binding n of set 0, and is rewritten in place. KIND is s (storage buffer), u (uniform
// buffer), i (a 64 by 64 r32ui image) or a (a buffer whose address goes at byte 8 n of the push constants).
#define _GNU_SOURCE
#include <getopt.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#define S(name) .sType = VK_STRUCTURE_TYPE_##name
#define CHECK(call) do { VkResult r = (call); if (r) { fprintf(stderr, "%.30s: %d\n", #call, r); exit(1); } } while (0)
#define PROC(name) ((PFN_##name)vkGetDeviceProcAddr(device, #name))
enum { MOST = 8, SIDE = 64, MAINTENANCE_5_FEATURES = 1000470000 };

static int groups = 1, threads = 1, devices = 1, api = 3, given_inline, as_vertex, as_object, by_template, pushed, waits, fills, no_int64;
static const char *entry = "main";
static uint32_t *code, file_count;
static size_t code_size;
static char **files, push[128];
static VkSpecializationMapEntry spec_entries[MOST];
static uint64_t spec_values[MOST];
static VkSpecializationInfo spec = {0, spec_entries, sizeof spec_values, spec_values};
static VkPhysicalDevice gpu;

static void *slurp(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  if (!file) { perror(path); exit(2); }
  fseek(file, 0, SEEK_END); *size = ftell(file); rewind(file);
  void *data = malloc(*size + 1);
  if (fread(data, 1, *size, file) != *size) exit(2);
  fclose(file);
  return data;
}

static int offers(const char *extension) {
  VkExtensionProperties offered[512];
  uint32_t count = 512;
  CHECK(vkEnumerateDeviceExtensionProperties(gpu, 0, &count, offered));
  while (count--) if (!strcmp(offered[count].extensionName, extension)) return 1;
  return 0;
}

// Turns on all that is offered: through the extensions' structures for Vulkan 1.1, else through the core ones.
static VkDevice open_device(void) {
  struct { const char *name; int wanted; struct { VkStructureType type; void *next; VkBool32 flags[16]; } chain; } optional[] = {
      {"VK_KHR_16bit_storage", api == 1, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES}},
      {"VK_KHR_8bit_storage", api == 1, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES}},
      {"VK_KHR_shader_float16_int8", api == 1, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES}},
      {"VK_EXT_shader_atomic_float", api > 0, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT}},
      {"VK_EXT_shader_atomic_float2", api > 0, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_2_FEATURES_EXT}},
      {"VK_KHR_maintenance5", given_inline, {MAINTENANCE_5_FEATURES}},
      {"VK_EXT_shader_object", as_object, {1000482000}},
      {"VK_KHR_push_descriptor", pushed, {0}}};
  VkPhysicalDeviceVulkan11Features v11 = {S(PHYSICAL_DEVICE_VULKAN_1_1_FEATURES)};
  VkPhysicalDeviceVulkan12Features v12 = {S(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES), .pNext = &v11};
  VkPhysicalDeviceVulkan13Features v13 = {S(PHYSICAL_DEVICE_VULKAN_1_3_FEATURES), .pNext = &v12};
  VkPhysicalDeviceFeatures2 all = {S(PHYSICAL_DEVICE_FEATURES_2), .pNext = api == 3 ? &v13 : 0};
  const char *names[MOST];
  uint32_t count = 0;
  for (size_t k = 0; k < sizeof optional / sizeof *optional; k++) {
    if (!optional[k].wanted || !offers(optional[k].name)) continue;
    names[count++] = optional[k].name;
    if (optional[k].chain.type) { optional[k].chain.next = all.pNext; all.pNext = &optional[k].chain; }
  }
  if (api) vkGetPhysicalDeviceFeatures2(gpu, &all);
  else vkGetPhysicalDeviceFeatures(gpu, &all.features);
  v12.descriptorBindingUniformBufferUpdateAfterBind = v12.descriptorBindingStorageBufferUpdateAfterBind = 0;  // they exclude robust access
  v12.descriptorBindingUniformTexelBufferUpdateAfterBind = v12.descriptorBindingStorageTexelBufferUpdateAfterBind = 0;
  if (no_int64) all.features.shaderInt64 = v12.shaderBufferInt64Atomics = v12.shaderSharedInt64Atomics = 0;
  VkPhysicalDeviceFeatures2 before = all;
  VkDevice device;
  CHECK(vkCreateDevice(gpu, &(VkDeviceCreateInfo){S(DEVICE_CREATE_INFO), .pNext = api ? &all : 0, .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &(VkDeviceQueueCreateInfo){S(DEVICE_QUEUE_CREATE_INFO), .queueCount = 1, .pQueuePriorities = &(float){1}},
      .enabledExtensionCount = count, .ppEnabledExtensionNames = names, .pEnabledFeatures = api ? 0 : &all.features}, 0, &device));
  if (all.pNext != before.pNext || memcmp(&all.features, &before.features, sizeof all.features)) exit(4);
  return device;
}

typedef struct { char kind; size_t size; void *mapped; VkBuffer buffer; VkImage image; VkImageView view; VkDeviceMemory memory; } Resource;

static Resource upload(VkDevice device, const char *argument) {
  Resource made = {argument[0]};
  void *data = slurp(argument + 2, &made.size);
  VkMemoryRequirements need;
  if (made.kind == 'i') {
    CHECK(vkCreateImage(device, &(VkImageCreateInfo){S(IMAGE_CREATE_INFO), .imageType = VK_IMAGE_TYPE_2D, .format = VK_FORMAT_R32_UINT,
        .extent = {SIDE, SIDE, 1}, .mipLevels = 1, .arrayLayers = 1, .samples = 1, .tiling = VK_IMAGE_TILING_LINEAR,
        .usage = VK_IMAGE_USAGE_STORAGE_BIT, .initialLayout = VK_IMAGE_LAYOUT_PREINITIALIZED}, 0, &made.image));
    vkGetImageMemoryRequirements(device, made.image, &need);
    made.size = 4 * SIDE * SIDE;
  } else {
    VkBufferCreateInfo info = {S(BUFFER_CREATE_INFO), .size = made.size, .usage = VK_BUFFER_USAGE_TRANSFER_DST_BIT | (made.kind == 'a'
        ? VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT : VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT)};
    CHECK(vkCreateBuffer(device, &info, 0, &made.buffer));
    vkGetBufferMemoryRequirements(device, made.buffer, &need);
    VkMemoryRequirements2 foretold = {S(MEMORY_REQUIREMENTS_2), .memoryRequirements = need};
    if (api == 3) vkGetDeviceBufferMemoryRequirements(device, &(VkDeviceBufferMemoryRequirements){S(DEVICE_BUFFER_MEMORY_REQUIREMENTS), .pCreateInfo = &info}, &foretold);
    need = foretold.memoryRequirements;
  }
  VkPhysicalDeviceMemoryProperties memory;
  vkGetPhysicalDeviceMemoryProperties(gpu, &memory);
  uint32_t type = 0, host = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  while (!(need.memoryTypeBits >> type & 1) || (memory.memoryTypes[type].propertyFlags & host) != host) type++;
  VkMemoryAllocateFlagsInfo addressed = {S(MEMORY_ALLOCATE_FLAGS_INFO), .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  CHECK(vkAllocateMemory(device, &(VkMemoryAllocateInfo){S(MEMORY_ALLOCATE_INFO), .pNext = made.kind == 'a' ? &addressed : 0,
      .allocationSize = need.size, .memoryTypeIndex = type}, 0, &made.memory));
  CHECK(made.image ? vkBindImageMemory(device, made.image, made.memory, 0) : vkBindBufferMemory(device, made.buffer, made.memory, 0));
  if (made.image) CHECK(vkCreateImageView(device, &(VkImageViewCreateInfo){S(IMAGE_VIEW_CREATE_INFO), .image = made.image, .viewType = VK_IMAGE_VIEW_TYPE_2D,
      .format = VK_FORMAT_R32_UINT, .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}}, 0, &made.view));
  CHECK(vkMapMemory(device, made.memory, 0, VK_WHOLE_SIZE, 0, &made.mapped));
  memcpy(made.mapped, data, made.size);
  free(data);
  return made;
}

static VkDescriptorType descriptor_type(char kind) {
  return kind == 'i' ? VK_DESCRIPTOR_TYPE_STORAGE_IMAGE : kind == 'u' ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
}

typedef struct { VkDevice device; VkPipelineLayout layout; VkShaderModule module; VkPipeline pipeline; VkResult result; } Job;

static void *make_pipeline(void *argument) {
  Job *job = argument;
  VkShaderModuleCreateInfo source = {S(SHADER_MODULE_CREATE_INFO), .codeSize = code_size, .pCode = code};
  if (!given_inline && (job->result = vkCreateShaderModule(job->device, &source, 0, &job->module))) return 0;
  if (waits) { puts("waiting"); fflush(stdout); getchar(); }
  VkPipelineShaderStageCreateInfo stage = {S(PIPELINE_SHADER_STAGE_CREATE_INFO), .pNext = given_inline ? &source : 0, .module = job->module,
      .stage = as_vertex ? VK_SHADER_STAGE_VERTEX_BIT : VK_SHADER_STAGE_COMPUTE_BIT, .pName = entry, .pSpecializationInfo = &spec};
  job->result = !as_vertex
      ? vkCreateComputePipelines(job->device, 0, 1, &(VkComputePipelineCreateInfo){S(COMPUTE_PIPELINE_CREATE_INFO), .stage = stage, .layout = job->layout}, 0, &job->pipeline)
      : vkCreateGraphicsPipelines(job->device, 0, 1, &(VkGraphicsPipelineCreateInfo){S(GRAPHICS_PIPELINE_CREATE_INFO), .stageCount = 1, .pStages = &stage,
          .pVertexInputState = &(VkPipelineVertexInputStateCreateInfo){S(PIPELINE_VERTEX_INPUT_STATE_CREATE_INFO)},
          .pInputAssemblyState = &(VkPipelineInputAssemblyStateCreateInfo){S(PIPELINE_INPUT_ASSEMBLY_STATE_CREATE_INFO), .topology = VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST},
          .pRasterizationState = &(VkPipelineRasterizationStateCreateInfo){S(PIPELINE_RASTERIZATION_STATE_CREATE_INFO), .rasterizerDiscardEnable = 1, .lineWidth = 1},
          .layout = job->layout}, 0, &job->pipeline);
  vkDestroyShaderModule(job->device, job->module, 0);
  return 0;
}

// VK_EXT_shader_object is newer than Debian 12's headers.
typedef struct {
  VkStructureType sType; const void *pNext; VkFlags flags, stage, nextStage; int codeType; size_t codeSize; const void *pCode; const char *pName;
  uint32_t setLayoutCount; const VkDescriptorSetLayout *pSetLayouts; uint32_t rangeCount; const VkPushConstantRange *pRanges; const VkSpecializationInfo *pSpec;
} ShaderInfo;
typedef VkResult (*PFN_CreateShaders)(VkDevice, uint32_t, const ShaderInfo *, const void *, uint64_t *);
typedef void (*PFN_BindShaders)(VkCommandBuffer, uint32_t, const VkFlags *, const uint64_t *);
typedef void (*PFN_DestroyShader)(VkDevice, uint64_t, const void *);

static void dispatch(VkDevice device, VkDescriptorSetLayout set_layout, VkPipelineLayout layout, VkPipeline pipeline, uint64_t object, int saves) {
  VkDescriptorPoolSize sizes[] = {{descriptor_type('s'), MOST}, {descriptor_type('u'), MOST}, {descriptor_type('i'), MOST}};
  VkDescriptorPool pool; VkDescriptorSet set = 0; VkCommandPool commands; VkCommandBuffer list; VkQueue queue; VkDescriptorUpdateTemplate template = 0;
  CHECK(vkCreateDescriptorPool(device, &(VkDescriptorPoolCreateInfo){S(DESCRIPTOR_POOL_CREATE_INFO), .maxSets = 1, .poolSizeCount = 3, .pPoolSizes = sizes}, 0, &pool));
  if (!pushed) CHECK(vkAllocateDescriptorSets(device, &(VkDescriptorSetAllocateInfo){S(DESCRIPTOR_SET_ALLOCATE_INFO), .descriptorPool = pool, .descriptorSetCount = 1, .pSetLayouts = &set_layout}, &set));
  CHECK(vkCreateCommandPool(device, &(VkCommandPoolCreateInfo){S(COMMAND_POOL_CREATE_INFO)}, 0, &commands));
  CHECK(vkAllocateCommandBuffers(device, &(VkCommandBufferAllocateInfo){S(COMMAND_BUFFER_ALLOCATE_INFO), .commandPool = commands, .commandBufferCount = 1}, &list));
  CHECK(vkBeginCommandBuffer(list, &(VkCommandBufferBeginInfo){S(COMMAND_BUFFER_BEGIN_INFO)}));
  Resource resources[MOST];
  union { VkDescriptorBufferInfo buffer; VkDescriptorImageInfo image; } infos[MOST];
  VkWriteDescriptorSet writes[MOST];
  VkDescriptorUpdateTemplateEntry entries[MOST];
  uint32_t count = 0;
  for (uint32_t i = 0; i < file_count; i++) {
    Resource r = resources[i] = upload(device, files[i]);
    if (r.kind == 'a') {
      VkDeviceAddress address = vkGetBufferDeviceAddress(device, &(VkBufferDeviceAddressInfo){S(BUFFER_DEVICE_ADDRESS_INFO), .buffer = r.buffer});
      memcpy(push + 8 * i, &address, 8);
      continue;
    }
    if (r.image) vkCmdPipelineBarrier(list, VK_PIPELINE_STAGE_HOST_BIT, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 0, 0, 0, 0, 1,
        &(VkImageMemoryBarrier){S(IMAGE_MEMORY_BARRIER), .oldLayout = VK_IMAGE_LAYOUT_PREINITIALIZED, .newLayout = VK_IMAGE_LAYOUT_GENERAL,
            .image = r.image, .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}});
    if (r.image) infos[i].image = (VkDescriptorImageInfo){0, r.view, VK_IMAGE_LAYOUT_GENERAL};
    else infos[i].buffer = (VkDescriptorBufferInfo){r.buffer, 0, r.size};
    entries[count] = (VkDescriptorUpdateTemplateEntry){i, 0, 1, descriptor_type(r.kind), i * sizeof *infos, sizeof *infos};
    writes[count++] = (VkWriteDescriptorSet){S(WRITE_DESCRIPTOR_SET), .dstSet = set, .dstBinding = i, .descriptorCount = 1,
        .descriptorType = descriptor_type(r.kind), .pBufferInfo = &infos[i].buffer, .pImageInfo = &infos[i].image};
  }
  if (by_template) CHECK(vkCreateDescriptorUpdateTemplate(device, &(VkDescriptorUpdateTemplateCreateInfo){S(DESCRIPTOR_UPDATE_TEMPLATE_CREATE_INFO),
      .descriptorUpdateEntryCount = count, .pDescriptorUpdateEntries = entries, .templateType = pushed, .descriptorSetLayout = set_layout,
      .pipelineBindPoint = VK_PIPELINE_BIND_POINT_COMPUTE, .pipelineLayout = layout}, 0, &template));
  if (pushed && template) PROC(vkCmdPushDescriptorSetWithTemplateKHR)(list, template, layout, 0, infos);
  else if (pushed) PROC(vkCmdPushDescriptorSetKHR)(list, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, count, writes);
  else if (template) vkUpdateDescriptorSetWithTemplate(device, set, template, infos);
  else vkUpdateDescriptorSets(device, count, writes, 0, 0);
  if (!pushed) vkCmdBindDescriptorSets(list, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0, 0);
  if (object) ((PFN_BindShaders)vkGetDeviceProcAddr(device, "vkCmdBindShadersEXT"))(list, 1, &(VkFlags){VK_SHADER_STAGE_COMPUTE_BIT}, &object);
  else vkCmdBindPipeline(list, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  vkCmdPushConstants(list, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof push, push);
  if (fills) vkCmdFillBuffer(list, resources[0].buffer, 0, VK_WHOLE_SIZE, ~0u);
  else vkCmdDispatch(list, groups, 1, 1);
  vkCmdPipelineBarrier(list, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
      &(VkMemoryBarrier){S(MEMORY_BARRIER), .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT, .dstAccessMask = VK_ACCESS_HOST_READ_BIT}, 0, 0, 0, 0);
  CHECK(vkEndCommandBuffer(list));
  vkGetDeviceQueue(device, 0, 0, &queue);
  CHECK(vkQueueSubmit(queue, 1, &(VkSubmitInfo){S(SUBMIT_INFO), .commandBufferCount = 1, .pCommandBuffers = &list}, 0));
  CHECK(vkQueueWaitIdle(queue));
  vkDestroyCommandPool(device, commands, 0);
  vkDestroyDescriptorPool(device, pool, 0);
  if (template) vkDestroyDescriptorUpdateTemplate(device, template, 0);
  for (uint32_t i = 0; i < file_count; i++) {
    Resource r = resources[i];
    FILE *file = saves ? fopen(files[i] + 2, "wb") : 0;
    if (file) { fwrite(r.mapped, 1, r.size, file); fclose(file); }
    vkDestroyImageView(device, r.view, 0);
    vkDestroyImage(device, r.image, 0);
    vkDestroyBuffer(device, r.buffer, 0);
    vkFreeMemory(device, r.memory, 0);
  }
}

static VkResult run(VkDevice device) {
  VkDescriptorSetLayoutBinding bindings[MOST];
  for (uint32_t i = 0; i < file_count; i++) bindings[i] = (VkDescriptorSetLayoutBinding){i, descriptor_type(files[i][0]), 1, VK_SHADER_STAGE_COMPUTE_BIT};
  VkDescriptorSetLayout set; VkPipelineLayout layout;
  VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof push};
  CHECK(vkCreateDescriptorSetLayout(device, &(VkDescriptorSetLayoutCreateInfo){S(DESCRIPTOR_SET_LAYOUT_CREATE_INFO), .flags = pushed, .bindingCount = file_count, .pBindings = bindings}, 0, &set));
  CHECK(vkCreatePipelineLayout(device, &(VkPipelineLayoutCreateInfo){S(PIPELINE_LAYOUT_CREATE_INFO), .setLayoutCount = 1, .pSetLayouts = &set,
      .pushConstantRangeCount = 1, .pPushConstantRanges = &range}, 0, &layout));
  VkResult result = 0;
  if (as_object) {
    uint64_t object = 0;
    ShaderInfo info = {1000482002, .stage = VK_SHADER_STAGE_COMPUTE_BIT, .codeType = 1, code_size, code, entry, 1, &set, 1, &range, &spec};
    result = ((PFN_CreateShaders)vkGetDeviceProcAddr(device, "vkCreateShadersEXT"))(device, 1, &info, 0, &object);
    if (!result) dispatch(device, set, layout, 0, object, 1);
    if (!result) ((PFN_DestroyShader)vkGetDeviceProcAddr(device, "vkDestroyShaderEXT"))(device, object, 0);
  } else {
    Job jobs[MOST];
    pthread_t workers[MOST];
    for (int t = 0; t < threads; t++) { jobs[t] = (Job){device, layout}; pthread_create(&workers[t], 0, make_pipeline, &jobs[t]); }
    for (int t = 0; t < threads; t++) { pthread_join(workers[t], 0); if (jobs[t].result) result = jobs[t].result; }
    for (int t = 0; t < threads; t++) {
      if (!result && file_count) dispatch(device, set, layout, jobs[t].pipeline, 0, t == threads - 1);
      vkDestroyPipeline(device, jobs[t].pipeline, 0);
    }
  }
  vkDestroyPipelineLayout(device, layout, 0);
  vkDestroyDescriptorSetLayout(device, set, 0);
  return result;
}

int main(int argc, char **argv) {
  const struct option options[] = {
      {"groups", 1, 0, 'g'}, {"entry", 1, 0, 'e'}, {"push", 1, 0, 'p'},  // --push HEX
      {"spec", 1, 0, 's'},     // --spec ID:BYTES:VALUE
      {"api", 1, 0, 'a'},      // Vulkan 1.N: 0, 1 or 3
      {"threads", 1, 0, 't'},  // each makes a module and a pipeline at once
      {"devices", 1, 0, 'd'},  // open together, on each physical device in turn; each runs on the last one's result
      {"inline", 0, &given_inline, 1}, {"vertex", 0, &as_vertex, 1}, {"shader-object", 0, &as_object, 1},
      {"template", 0, &by_template, 1}, {"push-descriptors", 0, &pushed, 1}, {"no-int64", 0, &no_int64, 1},
      {"fill", 0, &fills, 1},  // fills the first buffer in place of the dispatch
      {"wait", 0, &waits, 1},  // for a line of input, before making the pipeline
      {0}};
  for (int option; (option = getopt_long(argc, argv, "", options, 0)) != -1;) {
    uint32_t n = spec.mapEntryCount;
    switch (option) {
      case 'g': groups = atoi(optarg); break;
      case 'e': entry = optarg; break;
      case 'a': api = atoi(optarg); break;
      case 't': threads = atoi(optarg); break;
      case 'd': devices = atoi(optarg); break;
      case 'p': for (size_t i = 0; 2 * i < strlen(optarg); i++) sscanf(optarg + 2 * i, "%2hhx", (unsigned char *)push + i); break;
      case 's':
        sscanf(optarg, "%u:%zu:%lu", &spec_entries[n].constantID, &spec_entries[n].size, &spec_values[n]);
        spec_entries[spec.mapEntryCount++].offset = 8 * n;
        break;
      case '?': return 2;
    }
  }
  code = slurp(argv[optind], &code_size);
  files = argv + optind + 1;
  file_count = argc - optind - 1;
  VkInstance instance;
  VkPhysicalDevice gpus[MOST];
  VkDevice opened[MOST];
  uint32_t gpu_count = MOST;
  CHECK(vkCreateInstance(&(VkInstanceCreateInfo){S(INSTANCE_CREATE_INFO),
      .pApplicationInfo = &(VkApplicationInfo){S(APPLICATION_INFO), .apiVersion = VK_MAKE_API_VERSION(0, 1, api, 0)}}, 0, &instance));
  CHECK(vkEnumeratePhysicalDevices(instance, &gpu_count, gpus));
  VkResult result = 0;
  for (int d = 0; d < devices; d++) { gpu = gpus[d % gpu_count]; opened[d] = open_device(); }
  for (int d = 0; d < devices; d++) {
    gpu = gpus[d % gpu_count];
    if (!result) result = run(opened[d]);
    vkDestroyDevice(opened[d], 0);
  }
  vkDestroyInstance(instance, 0);
  free(code);
  if (result) fprintf(stderr, "no pipeline: %d\n", result);
  return result ? 3 : 0;
}
