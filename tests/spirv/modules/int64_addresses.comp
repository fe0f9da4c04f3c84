#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_buffer_reference2 : require
// Buffer device addresses, arithmetic on them, and a type that points to itself. kinds: aa
layout(local_size_x = 64) in;
layout(buffer_reference, buffer_reference_align = 8) buffer Word { int64_t value; };
layout(buffer_reference) buffer Link;
layout(buffer_reference, buffer_reference_align = 32) buffer Link { i64vec3 payload; Link next; };
layout(push_constant) uniform Push { uint64_t source; Word result; };
void main() {
  uint i = gl_GlobalInvocationID.x;
  Link own = Link(uint64_t(result + 8u * i)), other = Link(uint64_t(own) + 32ul);
  own.next = other;
  other.payload = Link(source + 32ul * (i & 1023u)).payload.zxy;
  Word cursor = Word(source) + (i & 255u);
  for (uint k = 0u; k < (i & 3u); k++) cursor = cursor + 5;
  own.payload = own.next.payload * cursor.value + int64_t(uint64_t(cursor) - source);
  own.next = Link(0ul);
}
