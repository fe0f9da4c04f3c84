#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_EXT_shader_subgroup_extended_types_int64 : require
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In { int64_t src[]; };
layout(binding = 1) buffer Out { int64_t dst[]; };
// Each result is one that the size of a subgroup does not change.
shared int64_t sums[64], least[64];
void main() {
  uint i = gl_GlobalInvocationID.x, lane = gl_LocalInvocationID.x;
  int64_t a = src[i], total = 0, low = a, sum = subgroupAdd(a), lowest = subgroupMin(a);
  sums[lane] = subgroupElect() ? sum : 0l;
  least[lane] = lowest;
  barrier();
  for (uint k = 0u; k < 64u; k++) { total += sums[k]; low = min(low, least[k]); }
  dst[6u * i] = total;
  dst[6u * i + 1u] = low;
  dst[6u * i + 2u] = subgroupInclusiveAdd(a) - subgroupExclusiveAdd(a);
  i64vec3 mirrored = subgroupShuffleXor(i64vec3(a, -a, 7), gl_SubgroupSize - 1u);
  dst[6u * i + 3u] = subgroupShuffle(mirrored, gl_SubgroupSize - 1u - gl_SubgroupInvocationID).y;
  dst[6u * i + 4u] = int64_t(subgroupAllEqual(total)) + subgroupBroadcastFirst(low);
  if ((a & 1) == 0) dst[6u * i + 5u] = int64_t(subgroupMax(uint64_t(total)) + subgroupOr(uint(low)));
}
