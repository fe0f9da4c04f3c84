#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In { int64_t src[]; };
layout(binding = 1) buffer Out { int64_t dst[]; };
// Loops, switches and early exits inside one another, with values that leave them.
int64_t search(int64_t x, out uint steps) {
  steps = 0u;
  do {
    switch (uint(x) & 7u) {
      default: x = x * 3 + 1;
      case 2: x ^= x >> 33; if ((x & 48) == 0) return x; break;
      case 5: case 6:
        for (int k = 0; k < 4; k++) {
          switch (int(x >> (8 * k)) & 3) { case 0: continue; case 1: x += 1l << 35; break; case 2: return -x; }
          if (x < 0 && (x & 2) != 0 || k == 2) break;
          x -= k;
        }
        continue;
      case 0: x = ~x;
    }
    x += steps;
  } while (++steps < 9u && x != 0);
  return x;
}
void main() {
  uint i = gl_GlobalInvocationID.x, steps;
  int64_t a = src[i], b = src[i ^ 1u];
  for (uint k = 0u; k < (i & 7u); k += a < b ? 1u : 2u) { int64_t t = a; a = b; b = t; }
  while (true) {
    a = search(a, steps);
    if (steps != 3u || (b >>= 9) == 0 || b == -1) break;
  }
  dst[2u * i] = a;
  dst[2u * i + 1u] = b + steps;
}
