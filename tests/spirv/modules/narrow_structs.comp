#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
// Narrow members at odd offsets, in every kind of memory.
layout(local_size_x = 64) in;
struct Pixel { u8vec3 colour; int8_t alpha; i16vec3 normal; uint8_t flags[3]; uint id; };
layout(binding = 0) readonly buffer In { uint8_t lead; Pixel src[]; };
layout(binding = 1) buffer Out { Pixel dst[]; };
layout(binding = 2, std140) uniform Table { int8_t bias; u16vec3 scale; uint8_t spaced[4]; };
layout(push_constant) uniform Push { uint8_t first; int16_t second; i8vec4 third; };
shared uint8_t staged[64];
void main() {
  uint i = gl_GlobalInvocationID.x, lane = gl_LocalInvocationID.x;
  Pixel p = src[i & 511u];
  staged[lane] = p.colour[i % 3u] + lead;
  barrier();
  p.alpha = max(p.alpha, bias) / int8_t(3) + third[i & 3u];
  p.normal = p.normal.zxy * i16vec3(scale) - second;
  p.flags[i % 3u] ^= staged[63u - lane] + spaced[i & 3u] * first;
  p.id += src.length();
  dst[i] = p;
  dst[i].colour[i % 3u] >>= 1;
}
