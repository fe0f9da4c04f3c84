#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In { int64_t src[]; };
layout(binding = 1) buffer Out { int64_t dst[]; };
// 64-bit values meet every other type.
void main() {
  uint i = gl_GlobalInvocationID.x, o = 10u * i;
  int64_t a = src[i];
  i16vec4 shorts = unpack16(a);
  u8vec4 bytes = unpack8(uint(a >> 8));
  dst[o] = pack64(shorts.wzyx + int16_t(3));
  dst[o + 1u] = int64_t(int8_t(a)) * int64_t(bytes.y) - int64_t(uint16_t(a >> 20));
  dst[o + 2u] = doubleBitsToInt64(double(a));
  dst[o + 3u] = int64_t(double(a >> 2) * 0.75lf);
  dst[o + 4u] = a << bytes.x % uint8_t(64);
  dst[o + 5u] = int16_t(a) >> (a & 15);
  dst[o + 6u] = float16BitsToInt16(float16_t(a % 2048));
  dst[o + 7u] = int64_t(float16_t(int(a) & 1023) * float16_t(2));
  i64vec3 wide = i64vec3(shorts.xyz) * i64vec3(bvec3(bytes.xzw));
  dst[o + 8u] = wide.x ^ wide.y << 16 ^ wide.z << 32;
  dst[o + 9u] = int64_t(uint64_t(abs(double(a >> 1))));
}
