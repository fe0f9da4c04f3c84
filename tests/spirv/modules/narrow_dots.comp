#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_integer_dot_product : require
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In { uint src[]; };
layout(binding = 1) buffer Out { uint dst[]; };
void main() {
  uint i = gl_GlobalInvocationID.x, a = src[i] * 2654435761u, b = src[i + 1u] * 40503u;
  int high = (i & 1u) == 0u ? 0x7fffe000 : -0x7fffe000;
  dst[8u * i] = dotEXT(unpack8(int(a)), unpack8(int(b)));
  dst[8u * i + 1u] = dotEXT(unpack8(a), unpack8(b));
  dst[8u * i + 2u] = dotEXT(unpack8(int(a)), unpack8(b));
  dst[8u * i + 3u] = dotAccSatEXT(unpack8(int(a)), unpack8(int(b)), high);
  dst[8u * i + 4u] = dotAccSatEXT(unpack8(a), unpack8(b), 0xffff0000u);
  dst[8u * i + 5u] = dotPacked4x8AccSatEXT(int(a), b, high);
  dst[8u * i + 6u] = dotPacked4x8EXT(a, b);
  dst[8u * i + 7u] = dotEXT(unpack16(int(a)), unpack16(int(b)));
}
