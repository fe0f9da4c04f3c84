#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
// Small whole numbers keep every product exact, whether or not a driver fuses.
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In { dmat3x2 matrices[]; };
layout(binding = 1) buffer Out { dvec4 dst[]; };
layout(binding = 2, std140) uniform Table { layout(row_major) dmat2x3 rows; dvec3 v; double after; dmat2 squares[2]; };
layout(push_constant) uniform Push { layout(row_major) dmat2x3 pushed; };
double small(double x) { return double(unpackDouble2x32(x).x & 15u) + 1.0; }
dvec2 small(dvec2 x) { return dvec2(small(x.x), small(x.y)); }
dvec3 small(dvec3 x) { return dvec3(small(x.xy), small(x.z)); }
void main() {
  uint i = gl_GlobalInvocationID.x;
  dmat3x2 a = matrices[i & 511u];
  dmat2x3 b = (i & 1u) == 0u ? rows : pushed;
  for (int k = 0; k < 3; k++) a[k] = small(a[k]);
  for (int k = 0; k < 2; k++) b[k] = small(b[k]);
  dmat2 c = a * b + dmat2(small(squares[i & 1u][1]), 1, small(after)) * 2.0;
  dst[4u * i] = dvec4(c[0], transpose(c)[1]);
  dst[4u * i + 1u] = dvec4(a * small(v), small(v) * b);
  dst[4u * i + 2u] = dvec4(cross(b[0], b[1]) + 0.5, determinant(c) + 0.5);
  dst[4u * i + 3u] = dvec4(outerProduct(a[0], a[1])[i & 1u], dot(b[0], b[1]), rows[i & 1u][i % 3u]);
}
