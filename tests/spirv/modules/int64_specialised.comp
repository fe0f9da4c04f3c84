#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
// Constants that stay open, constants that are frozen, and expressions over both.
layout(local_size_x = 64, local_size_x_id = 0) in;
layout(binding = 0) readonly buffer In { int64_t src[]; };
layout(binding = 1) buffer Out { int64_t dst[]; };
layout(constant_id = 1) const int64_t BIG = -5000000000l;
layout(constant_id = 2) const int COUNT = 3;
layout(constant_id = 3) const bool FLIP = false;
layout(constant_id = 4) const uint64_t MASK = 0xff00000003ul;
const int64_t MIXED = BIG * int64_t(COUNT) + (FLIP ? 1l : 2l);
const i64vec2 BOTH = i64vec2(BIG >> 3, int64_t(MASK / 7ul));
const uint LENGTH = uint(int(int64_t(MASK & 7ul))) + 1u;
void main() {
  uint i = gl_GlobalInvocationID.x;
  int64_t open[COUNT], frozen[LENGTH];
  for (int k = 0; k < COUNT; k++) open[k] = src[(i + k) & 4095u] + MIXED;
  for (uint k = 0u; k < LENGTH; k++) frozen[k] = BOTH[k & 1u] * k;
  dst[i] = open[i % COUNT] ^ frozen[i % LENGTH] ^ int64_t(BIG < 0) ^ int(gl_WorkGroupSize.x);
}
