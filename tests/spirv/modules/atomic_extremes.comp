#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_shader_atomic_float : require
#extension GL_EXT_shader_atomic_float2 : require
// Float atomics inside structs, behind a call, and beside plain accesses.
layout(local_size_x = 64) in;
struct Cell { uint count; float low; vec2 high; };
layout(binding = 0) readonly buffer In { uint src[]; };
layout(binding = 1) buffer Out { Cell cells[8]; float own[]; };
shared Cell part;
void note(uint at, float x) { atomicMin(cells[at].low, -x); atomicMax(cells[at].high.y, x); atomicAdd(cells[at].count, 1u); }
void main() {
  uint i = gl_GlobalInvocationID.x;
  float x = float(src[i] & 1023u) + 1.0;
  if (gl_LocalInvocationID.x == 0u) part = Cell(0u, 0.0, vec2(0.0));
  barrier();
  atomicAdd(part.high.x, x);
  atomicMax(part.low, x);
  barrier();
  note(src[i] & 7u, x);
  own[i] = part.high.x;
  float before = atomicExchange(own[i], part.low);
  own[i + 4096u] = atomicAdd(own[i], before);
}
