// Draws the Gaussian splats that page.py packs, with WebGL 2. The vertex shader is `project` of splats.py.
"use strict";

const scene = JSON.parse(document.getElementById("scene").textContent);
const canvas = document.querySelector("canvas");
const ROW = 2048; // Texels, which every device allows.

const VERTEX_SHADER = `#version 300 es
precision highp float;
precision highp int;
uniform highp sampler2D centres, shapes, first, second;
uniform mat3 turn; // Its columns are the camera's right, up and back.
uniform vec3 origin;
uniform vec2 middle, centre, sizeRange, shRange;
uniform float focal, blend, dilation, shFloor;
in uint splat;
out vec4 colour;
out vec2 place; // In standard deviations.

vec4 texel(highp sampler2D table, uint at) { return texelFetch(table, ivec2(at % ${ROW}u, at / ${ROW}u), 0); }

vec3 shade(vec3 d) {
  vec4 low = vec4(-0.48860251 * d.y, 0.48860251 * d.z, -0.48860251 * d.x, 1.09254843 * d.x * d.y);
  vec4 high = vec4(-1.09254843 * d.y * d.z, 0.31539157 * (3. * d.z * d.z - 1.), -1.09254843 * d.x * d.z,
    0.54627422 * (d.x * d.x - d.y * d.y));
  float change = dot(low, mix(shRange.xxxx, shRange.yyyy, texel(shapes, 4u * splat + 2u))) +
    dot(high, mix(shRange.xxxx, shRange.yyyy, texel(shapes, 4u * splat + 3u)));
  vec3 base = mix(texel(first, splat).rgb, texel(second, splat).rgb, blend);
  return clamp(base + (base + shFloor) * change, 0., 1.);
}

void main() {
  vec3 offset = texel(centres, splat).xyz - origin, seen = offset * turn;
  vec4 shape = texel(shapes, 4u * splat), q = normalize(2. * texel(shapes, 4u * splat + 1u) - 1.);
  vec2 slope = seen.xy / -seen.z;
  mat3x2 toScreen = transpose(focal / -seen.z * mat2x3(turn[0] + slope.x * turn[2], turn[1] + slope.y * turn[2]));
  vec3 sizes = exp(mix(sizeRange.xxx, sizeRange.yyy, shape.xyz));
  mat3 axes = mat3(sizes.x, 0, 0, 0, sizes.y, 0, 0, 0, sizes.z);
  for (int n = 0; n < 3; n++) axes[n] += 2. * cross(q.yzw, cross(q.yzw, axes[n]) + q.x * axes[n]);
  mat3x2 spread = toScreen * axes;
  mat2 covariance = spread * transpose(spread) + mat2(dilation);

  float mean = 0.5 * (covariance[0][0] + covariance[1][1]);
  vec2 skew = vec2(covariance[0][0] - mean, covariance[0][1]);
  float angle = length(skew) > 1e-6 ? 0.5 * atan(skew.y, skew.x) : 0.;
  place = (2. * vec2(gl_VertexID & 1, gl_VertexID >> 1) - 1.) * sqrt(2. * log(max(255. * shape.w, 1.)));
  vec2 reach = place * sqrt(max(mean + vec2(1, -1) * length(skew), dilation));
  vec2 pixel = focal * (slope - centre) + mat2(cos(angle), sin(angle), -sin(angle), cos(angle)) * reach;
  gl_Position = vec4(pixel / middle, 0, 1);
  colour = vec4(shade(normalize(offset)), shape.w);
}`;

const FRAGMENT_SHADER = `#version 300 es
precision mediump float;
in vec4 colour;
in vec2 place;
out vec4 result;
void main() {
  float alpha = min(colour.a * exp(-0.5 * dot(place, place)), 0.99);
  if (alpha < 1. / 255.) discard;
  result = vec4(colour.rgb * alpha, alpha);
}`;

// The splats.

function decode(text, bytesPerTexel) {
  const letters = atob(text), row = ROW * bytesPerTexel;
  const bytes = new Uint8Array(Math.max(1, Math.ceil(letters.length / row)) * row);
  for (let at = 0; at < letters.length; at++) bytes[at] = letters.charCodeAt(at);
  return bytes;
}

const centres = new Float32Array(decode(scene.centres, 12).buffer);
const keys = new Int32Array(scene.count), order = new Uint32Array(scene.count), starts = new Uint32Array(65537);

// The splats in view, furthest first, by a counting sort on the logarithm of their depth.
function sorted({ origin: [x0, y0, z0], right, up, back }, [centreX, centreY], slopeX, slopeY) {
  const { margin, nearest } = scene.rules, [wide, tall] = scene.viewpoints.frame;
  const limitX = slopeX + 2 * margin * Math.max(slopeX, wide), limitY = slopeY + 2 * margin * Math.max(slopeY, tall);
  starts.fill(0);
  for (let splat = 0; splat < scene.count; splat++) {
    const x = centres[3 * splat] - x0, y = centres[3 * splat + 1] - y0, z = centres[3 * splat + 2] - z0;
    const depth = -(x * back[0] + y * back[1] + z * back[2]);
    const inside = depth > nearest &&
      Math.abs(x * right[0] + y * right[1] + z * right[2] - centreX * depth) < limitX * depth &&
      Math.abs(x * up[0] + y * up[1] + z * up[2] - centreY * depth) < limitY * depth;
    keys[splat] = inside ? Math.max(0, 65535 - Math.floor(6000 * Math.log(depth / nearest))) : -1;
    if (inside) starts[keys[splat] + 1]++;
  }
  for (let key = 1; key < starts.length; key++) starts[key] += starts[key - 1];
  const count = starts[65536];
  for (let splat = 0; splat < scene.count; splat++) if (keys[splat] >= 0) order[starts[keys[splat]]++] = splat;
  return order.subarray(0, count);
}

// Returns a function that draws a camera's view.
function prepare(gl) {
  const program = gl.createProgram();
  for (const [kind, source] of [[gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, FRAGMENT_SHADER]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  if (!gl.getProgramParameter(program, gl.LINK_STATUS)) throw new Error(gl.getProgramInfoLog(program));
  gl.useProgram(program);
  const uniform = (name) => gl.getUniformLocation(program, name);

  const tables = [[centres, 3, gl.RGB32F, gl.RGB, gl.FLOAT], [decode(scene.shapes, 4), 4, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE]];
  for (const colours of scene.colours) tables.push([decode(colours, 3), 3, gl.RGB8, gl.RGB, gl.UNSIGNED_BYTE]);
  tables.forEach(([values, channels, storage, format, type], unit) => {
    gl.activeTexture(gl.TEXTURE0 + unit);
    gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
    for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
    gl.texImage2D(gl.TEXTURE_2D, 0, storage, ROW, values.length / channels / ROW, 0, format, type, values);
  });
  gl.uniform1i(uniform("centres"), 0);
  gl.uniform1i(uniform("shapes"), 1);
  gl.uniform2fv(uniform("sizeRange"), scene.ranges.sizes);
  gl.uniform2fv(uniform("shRange"), scene.ranges.sh);
  gl.uniform1f(uniform("shFloor"), scene.rules.shFloor);

  const splat = gl.getAttribLocation(program, "splat");
  gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
  gl.enableVertexAttribArray(splat);
  gl.vertexAttribIPointer(splat, 1, gl.UNSIGNED_INT, 0, 0);
  gl.vertexAttribDivisor(splat, 1);
  gl.enable(gl.BLEND);
  gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);

  return (camera, focal, centre, look) => {
    const middle = [canvas.width / 2, canvas.height / 2];
    const splats = sorted(camera, centre, middle[0] / focal, middle[1] / focal);
    gl.viewport(0, 0, canvas.width, canvas.height);
    gl.uniformMatrix3fv(uniform("turn"), false, [...camera.right, ...camera.up, ...camera.back]);
    gl.uniform3fv(uniform("origin"), camera.origin);
    gl.uniform2fv(uniform("middle"), middle);
    gl.uniform2fv(uniform("centre"), centre);
    gl.uniform1f(uniform("focal"), focal);
    // Splats were fitted with the dilation of the photos' pixels. With less, gaps would open between them.
    gl.uniform1f(uniform("dilation"), scene.rules.dilation * Math.max(1, focal / scene.viewpoints.detail) ** 2);
    gl.uniform1i(uniform("first"), 2 + Math.floor(look));
    gl.uniform1i(uniform("second"), 2 + Math.ceil(look));
    gl.uniform1f(uniform("blend"), look % 1);
    gl.bufferData(gl.ARRAY_BUFFER, splats, gl.DYNAMIC_DRAW);
    const [first, second] = [scene.behind[Math.floor(look)], scene.behind[Math.ceil(look)]];
    gl.clearColor(...first.map((value, channel) => value + (look % 1) * (second[channel] - value)), 1);
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.drawArraysInstanced(gl.TRIANGLE_STRIP, 0, 4, splats.length);
  };
}
