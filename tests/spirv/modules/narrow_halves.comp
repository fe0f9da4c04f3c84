#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In { uint16_t src[]; };
layout(binding = 1) buffer Out { f16vec3 dst[]; };
float16_t finite(uint16_t bits) { return uint16BitsToFloat16(bits & uint16_t(0x8fff) | uint16_t(0x3000)); }
void main() {
  uint i = gl_GlobalInvocationID.x;
  float16_t a = finite(src[i]), b = finite(src[i + 4096u]);
  dst[3u * i] = f16vec3(a + b, a * b, max(a, -b));
  dst[3u * i + 1u] = f16vec3(unpackFloat2x16(packFloat2x16(f16vec2(a, b)) ^ 1u), floor(abs(a) * float16_t(8)));
  dst[3u * i + 2u].zx = (f16mat2(a, 0, 0, b) * float16_t(2))[i & 1u] + float16_t(1);
}
