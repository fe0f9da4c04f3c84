#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
// An image, which no pass cares about, between 64-bit values. kinds: is
layout(local_size_x = 64) in;
layout(binding = 0, r32ui) uniform uimage2D picture;
layout(binding = 1) buffer Out { uint64_t dst[]; };
uint64_t texel(int64_t at) { return imageLoad(picture, ivec2(at % 64, at / 64 % 32)).x; }
void main() {
  uint i = gl_GlobalInvocationID.x;
  dst[i] = (texel(i) << 32 | texel(i * 3l)) * imageSize(picture).y;
  imageAtomicAdd(picture, ivec2(i & 63u, 63), uint(dst[i] >> 40));
}
