#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
// Enough arithmetic to be rolled, on both sides of a barrier. `precise` keeps optimisers from regrouping it.
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In { double src[]; };
layout(binding = 1) buffer Out { precise dvec4 dst[]; };
layout(push_constant) uniform Push { uint words[4]; };
struct Pair { double sum; float rough; bool odd; };
precise shared double neighbours[64];
double total = 0.25lf;
uint bits(double x) { return unpackDouble2x32(x).x; }
precise double settle(precise double x, inout uint calls, out Pair seen) {
  seen = Pair(x + 1.0lf, float(x), (bits(x) & 1u) != 0u);
  calls++;
  for (uint k = 0u; k < 3u; k++) {
    if ((bits(x) >> k & 3u) == 0u) return x - double(k);
    x = x / 3.0lf + 0.125lf;
  }
  total += x;
  return -x;
}
void main() {
  uint i = gl_GlobalInvocationID.x, calls = 0u, others = words[0] & 7u;
  int16_t small = int16_t(i * 31u);
  precise double x = src[i], kept[3] = {x, x + 2.0lf, x - 4.0lf};
  Pair seen;
  switch (bits(x) & 7u) {
    case 0u: case 5u: x += 1.5lf;
    case 1u: x = settle(x, calls, seen); break;
    default: x -= 2.5lf;
    case 2u: if (x < 0.0lf) break; x = sqrt(x) - 1.0lf;
  }
  uint turn = 0u;
  do {
    if ((bits(x) >> turn & 1u) != 0u) continue;
    kept[turn % 3u] += settle(x + kept[i % 3u], others, seen);
    if (seen.odd && turn > 1u) break;
  } while (++turn < 5u);
  dvec2 both = dvec2(settle(kept[0], calls, seen), kept[1]) / 7.0lf + dvec2(kept[2], x);
  neighbours[gl_LocalInvocationID.x] = both.x - both.y;
  barrier();
  double next = neighbours[gl_LocalInvocationID.x ^ 1u];
  for (int k = 0; k < 2; k++) next = settle(next, calls, seen) + settle(both[k], calls, seen);
  dst[2u * i] = dvec4(both.yx + x, next, total);
  dst[2u * i + 1u] = dvec4(seen.sum, floatBitsToUint(seen.rough), double(calls + 100u * others + 10000u * turn), next + double(small));
}
