// Draws the Gaussian splats that page.py packs, with WebGL 2. The vertex shader is `project` of splats.py.
"use strict";

const scene = JSON.parse(document.getElementById("scene").textContent);
const [canvas, slider, notice] = ["canvas", "input", "[role=status]"].map((name) => document.querySelector(name));
const thumbnails = [...document.querySelectorAll("nav button")];
const ROW = 2048; // Texels, which every device allows.
const MOST_PIXELS = 1.5e6;

const VERTEX_SHADER = `#version 300 es
precision highp float;
precision highp int;
uniform highp sampler2D centres, shapes, first, second;
uniform mat3 turn; // Its columns are the camera's right, up and back.
uniform vec3 origin;
uniform vec2 middle, sizeRange, colourRange, shRange;
uniform float focal, blend, dilation, shFloor;
in uint splat;
out vec4 colour;
out vec2 place; // In standard deviations.

vec4 texel(highp sampler2D table, uint at) { return texelFetch(table, ivec2(at % ${ROW}u, at / ${ROW}u), 0); }

vec3 shade(vec3 d) {
  float basis[8] = float[8](-0.48860251 * d.y, 0.48860251 * d.z, -0.48860251 * d.x, 1.09254843 * d.x * d.y,
    -1.09254843 * d.y * d.z, 0.31539157 * (3. * d.z * d.z - 1.), -1.09254843 * d.x * d.z,
    0.54627422 * (d.x * d.x - d.y * d.y));
  vec3 change = vec3(0);
  for (int n = 0; n < 2; n++) { // Three texels hold four harmonics.
    uint at = 8u * splat + 2u + 3u * uint(n);
    vec4 a = texel(shapes, at), b = texel(shapes, at + 1u), c = texel(shapes, at + 2u);
    vec4 weights = vec4(basis[4 * n], basis[4 * n + 1], basis[4 * n + 2], basis[4 * n + 3]);
    change += (mat4x3(a, b, c) * (shRange.y - shRange.x) + shRange.x) * weights;
  }
  vec3 base = mix(texel(first, splat).rgb, texel(second, splat).rgb, blend);
  base = mix(colourRange.xxx, colourRange.yyy, base);
  return max(base + (base + shFloor) * change, 0.);
}

void main() {
  vec3 offset = texel(centres, splat).xyz - origin, seen = offset * turn;
  vec4 shape = texel(shapes, 8u * splat), q = normalize(2. * texel(shapes, 8u * splat + 1u) - 1.);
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
  vec2 pixel = focal * slope + mat2(cos(angle), sin(angle), -sin(angle), cos(angle)) * reach;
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
function sorted({ origin: [x0, y0, z0], right, up, back }, slopeX, slopeY) {
  const { margin, nearest } = scene.rules, limitX = slopeX * (1 + 2 * margin), limitY = slopeY * (1 + 2 * margin);
  starts.fill(0);
  for (let splat = 0; splat < scene.count; splat++) {
    const x = centres[3 * splat] - x0, y = centres[3 * splat + 1] - y0, z = centres[3 * splat + 2] - z0;
    const depth = -(x * back[0] + y * back[1] + z * back[2]);
    const inside = depth > nearest && Math.abs(x * right[0] + y * right[1] + z * right[2]) < limitX * depth &&
      Math.abs(x * up[0] + y * up[1] + z * up[2]) < limitY * depth;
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
  gl.uniform2fv(uniform("colourRange"), scene.ranges.colours);
  gl.uniform2fv(uniform("shRange"), scene.ranges.sh);
  gl.uniform1f(uniform("dilation"), scene.rules.dilation);
  gl.uniform1f(uniform("shFloor"), scene.rules.shFloor);

  const splat = gl.getAttribLocation(program, "splat");
  gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
  gl.enableVertexAttribArray(splat);
  gl.vertexAttribIPointer(splat, 1, gl.UNSIGNED_INT, 0, 0);
  gl.vertexAttribDivisor(splat, 1);
  gl.enable(gl.BLEND);
  gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);

  return (camera, focal, look) => {
    const middle = [canvas.width / 2, canvas.height / 2], splats = sorted(camera, middle[0] / focal, middle[1] / focal);
    gl.viewport(0, 0, canvas.width, canvas.height);
    gl.uniformMatrix3fv(uniform("turn"), false, [...camera.right, ...camera.up, ...camera.back]);
    gl.uniform3fv(uniform("origin"), camera.origin);
    gl.uniform2fv(uniform("middle"), middle);
    gl.uniform1f(uniform("focal"), focal);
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

// The camera turns about a target, with z up.

const home = scene.home, clamp = (value, low, high) => Math.min(Math.max(value, low), high);
let view = { ...home };

function camera() {
  const [sine, cosine] = [Math.sin(view.azimuth), Math.cos(view.azimuth)];
  const [rise, level] = [Math.sin(view.elevation), Math.cos(view.elevation)];
  const back = [cosine * level, sine * level, rise];
  const origin = view.target.map((value, axis) => value + view.distance * back[axis]);
  return { origin, back, right: [-sine, cosine, 0], up: [-cosine * rise, -sine * rise, level] };
}

function move({ across = 0, down = 0, zoom = 1, sliding = false }) {
  if (sliding) {
    const { right, up } = camera(), reach = 2 * home.slopes[1] * view.distance;
    view.target = view.target.map((value, axis) => clamp(
      value + reach * (down * up[axis] - across * right[axis]),
      home.target[axis] - home.distance, home.target[axis] + home.distance));
  } else {
    const swing = home.swing ?? Infinity;
    view.azimuth = clamp(view.azimuth - 2 * across, home.azimuth - swing, home.azimuth + swing);
    view.elevation += 2 * down;
  }
  view.distance = clamp(view.distance * zoom, home.distance / 6, 1.6 * home.distance);
  const floor = Math.asin(clamp((home.lowest - view.target[2]) / view.distance, -1, 1));
  view.elevation = Math.max(floor, Math.min(view.elevation, home.elevation + home.rise, Math.PI / 2));
  notice.hidden = true;
  request();
}

const fingers = new Map();
canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  fingers.set(event.pointerId, event);
};
canvas.onpointerup = canvas.onpointercancel = (event) => fingers.delete(event.pointerId);
canvas.onpointermove = (event) => {
  const before = fingers.get(event.pointerId);
  if (!before) return;
  fingers.set(event.pointerId, event);
  const other = [...fingers.values()].find((finger) => finger !== event);
  const gap = (finger) => Math.hypot(finger.clientX - other.clientX, finger.clientY - other.clientY) + 1;
  const share = 1 / fingers.size / Math.min(canvas.clientWidth, canvas.clientHeight);
  move({
    across: share * (event.clientX - before.clientX),
    down: share * (event.clientY - before.clientY),
    zoom: other ? gap(before) / gap(event) : 1,
    sliding: Boolean(other) || event.shiftKey || event.buttons > 1,
  });
};
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  move({ zoom: Math.exp(clamp(event.deltaY * (event.deltaMode ? 0.03 : 0.001), -0.3, 0.3)) });
}, { passive: false });
canvas.oncontextmenu = (event) => event.preventDefault();
canvas.onkeydown = (event) => {
  const step = {
    ArrowLeft: { across: 0.03 }, ArrowRight: { across: -0.03 }, ArrowUp: { down: 0.03 }, ArrowDown: { down: -0.03 },
    "+": { zoom: 0.9 }, "-": { zoom: 1 / 0.9 },
  }[event.key];
  if (step) move({ ...step, sliding: event.shiftKey });
};
document.getElementById("home").onclick = () => {
  view = { ...home };
  request();
};
slider.oninput = () => request();
thumbnails.forEach((thumbnail, look) => thumbnail.onclick = () => {
  slider.value = look;
  request();
});

// Frames are drawn only when something changes. While it does, a slow device gets fewer pixels.

let draw = null, waiting = false, sharpness = 1, lastFrame = -Infinity, settling;

function request() {
  if (waiting) return;
  waiting = true;
  requestAnimationFrame((time) => {
    waiting = false;
    const delay = time - lastFrame;
    if (delay < 250) sharpness = clamp(sharpness * (delay > 45 ? 0.8 : delay < 20 ? 1.05 : 1), 0.3, 1);
    lastFrame = time;
    frame(sharpness);
    clearTimeout(settling);
    if (sharpness < 1) settling = setTimeout(frame, 250, 1);
  });
}

function frame(share) {
  const { clientWidth, clientHeight } = canvas, look = Number(slider.value);
  const zoom = share * Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / (clientWidth * clientHeight + 1)));
  const [width, height] = [clientWidth, clientHeight].map((side) => Math.max(1, Math.round(zoom * side)));
  if (width !== canvas.width || height !== canvas.height) Object.assign(canvas, { width, height });
  // All of the home view fits, unless the screen would then reach far beyond what any photo shows.
  const focals = [width / 2 / home.slopes[0], height / 2 / home.slopes[1]];
  draw?.(camera(), Math.max(Math.min(...focals), Math.max(...focals) / home.tallest), look);
  thumbnails.forEach((thumbnail, at) => thumbnail.setAttribute("aria-pressed", at === Math.round(look)));
}

function start() {
  try {
    const gl = canvas.getContext("webgl2", { antialias: false, depth: false, alpha: false });
    if (!gl) throw new Error("This browser has no WebGL 2, or has it switched off.");
    draw = prepare(gl);
    notice.textContent = "Drag to turn. Scroll or pinch to move closer.";
  } catch (error) {
    notice.textContent = `The scene cannot be shown. ${error.message}`;
  }
  request();
}

canvas.addEventListener("webglcontextlost", (event) => event.preventDefault()); // So that a phone gives it back.
canvas.addEventListener("webglcontextrestored", start);
new ResizeObserver(() => request()).observe(canvas);
start();
