#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In { int64_t src[]; };
layout(binding = 1) buffer Out { int64_t dst[]; };
// Whole structs and arrays move between every kind of memory.
struct Inner { i64vec3 v; int tag; u64vec2 pair[2]; };
struct Outer { int8_t small; Inner inner[2]; mat2x3 m; int64_t last; };
layout(binding = 0) readonly buffer Records { Outer records[]; };
layout(binding = 2, std140) uniform Table { Inner table[3]; layout(row_major) mat3x2 rows; i64vec4 quads[4]; };
layout(push_constant) uniform Push { int first; i64vec3 wide; Inner pushed; };
shared Inner staged[64];
Inner kept = Inner(i64vec3(1l << 40, -2, 3), 7, u64vec2[2](u64vec2(5), u64vec2(1ul << 63, 9)));
Inner mixed(Inner a, inout Inner b, uint at) {
  b.v[at % 3u] += a.v[(at + 1u) % 3u];
  b.pair[at & 1u].yx ^= a.pair[1];
  return (at & 4u) != 0u ? a : b;
}
int64_t digest(Inner a) { return a.v.x + 3 * a.v.y + 5 * a.v.z + a.tag + int64_t(a.pair[0].x - a.pair[0].y * a.pair[1].x + a.pair[1].y); }
void main() {
  uint i = gl_GlobalInvocationID.x, lane = gl_LocalInvocationID.x;
  Outer record = records[i % 100u];
  staged[lane] = mixed(table[i % 3u], record.inner[i & 1u], i);
  barrier();
  i64vec4 copies[4] = quads;
  dst[6u * i] = digest(staged[63u - lane]);
  dst[6u * i + 1u] = digest(mixed(pushed, kept, i)) + digest(kept);
  dst[6u * i + 2u] = digest(record.inner[0]) - digest(record.inner[1]) + record.last + record.small;
  dst[6u * i + 3u] = copies[i & 3u][(i >> 2) & 3u] + wide[i % 3u] * first;
  dst[6u * i + 4u] = int64_t(floatBitsToUint(record.m[1][i % 3u]) & 0xffu) + (floatBitsToUint(rows[2][1]) & 0xffu);
  dst[6u * i + 5u] = records.length() + src.length();
}
