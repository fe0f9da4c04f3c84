#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In { double src[]; };
layout(binding = 1) buffer Out { dvec4 dst[]; };
layout(constant_id = 0) const double SCALE = 0.25lf;
void main() {
  uint i = gl_GlobalInvocationID.x;
  double a = src[i], b = src[i ^ 1u], whole;
  double near = clamp(a, -1e6lf, 1e6lf);  // lavapipe, the reference, does not round larger ones
  int exponent;
  double fraction = frexp(a, exponent), rest = modf(abs(a), whole);
  dst[4u * i] = dvec4(fraction, exponent, rest, whole);
  dst[4u * i + 1u] = abs(dvec4(ceil(a), trunc(near), roundEven(near), fract(abs(a))));
  dst[4u * i + 2u] = dvec4(sign(a), step(a, b), ldexp(a, int(i & 31u) - 16), mix(a, b, a > b));
  dst[4u * i + 3u] = dvec4(min(dvec2(a, b), SCALE), isnan(a) || isinf(b), packDouble2x32(unpackDouble2x32(-a)));
}
