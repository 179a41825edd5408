// The page's camera and controls. The camera keeps to the `Viewpoints` of viewpoints.py.

const [slider, failure] = ["input", "[role=alert]"].map((name) => document.querySelector(name));
const thumbnails = [...document.querySelectorAll("nav button")];
const { poses, home, closed, frame: homeFrame, limits, detail, distance } = scene.viewpoints;
const MOST_PIXELS = 2.1e6;
const SLIDING = 1.25; // In home frames. Further out there may be nothing but sky.
const HOME = { stop: home, rise: 0, zoom: 1, centre: [0, 0] }; // A rise runs from -1 to 1, and a centre has slopes.
let view = { ...HOME };

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const mixed = (first, second, share) => first.map((value, at) => value + share * (second[at] - value));
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const unit = (vector) => vector.map((value) => value / Math.hypot(...vector));

function camera(stop, rise) {
  const raised = (at) => mixed(poses[at][1], poses[at][rise < 0 ? 0 : 2], Math.abs(rise));
  const pose = mixed(raised(Math.floor(stop)), raised(Math.ceil(stop)), stop % 1);
  const back = unit(pose.slice(6, 9)), up = unit(cross(back, pose.slice(0, 3)));
  return { right: cross(up, back), up, back, origin: pose.slice(9) };
}

// The focal length in CSS pixels, and the slopes of the screen's middle. The screen never reaches past the limits.
function lens() {
  const halves = [canvas.clientWidth / 2, canvas.clientHeight / 2], [low, high] = limits;
  const least = Math.max(...halves.map((half, axis) => 2 * half / (high[axis] - low[axis])), 1);
  const usual = Math.max(least, Math.min(...halves.map((half, axis) => half / homeFrame[axis])));
  const focal = clamp(usual * view.zoom, least, Math.max(usual, detail));
  const centre = halves.map((half, axis) => {
    const reach = Math.max(0, SLIDING * homeFrame[axis] - half / focal);
    return clamp(clamp(view.centre[axis], -reach, reach), low[axis] + half / focal, high[axis] - half / focal);
  });
  return { focal, centre, zoom: focal / usual };
}

// Distances are in CSS pixels, to the right and downward. A zoom keeps the point `about` in place.
function move({ across = 0, down = 0, zoom = 1, about = [0, 0], sliding = false }) {
  if (sliding || zoom !== 1) {
    const before = lens();
    view.zoom = before.zoom * zoom;
    const { focal } = lens(), shift = sliding ? [across, down] : [0, 0];
    view.centre = before.centre.map((slope, axis) =>
      slope + (1 - 2 * axis) * (about[axis] / before.focal - (about[axis] + shift[axis]) / focal));
    ({ zoom: view.zoom, centre: view.centre } = lens());
  } else {
    const last = poses.length - 1, here = camera(view.stop, view.rise);
    const [start, end] = [Math.max(view.stop - 1, 0), Math.min(view.stop + 1, last)];
    const [from, to] = [start, end].map((stop) => camera(stop, 0).origin);
    const way = to.map((value, axis) => (value - from[axis]) / distance / (end - start || 1));
    const rises = poses.some(([lowest, , highest]) => lowest[11] !== highest[11]);
    // How the place moves on the screen from one stop to the next. Going forward counts as downward.
    const flow = [-dot(way, here.right), rises ? 0 : dot(way, here.up) - dot(way, here.back)];
    const rate = 1.5 / Math.min(canvas.clientWidth, canvas.clientHeight) / Math.max(lens().zoom, 1);
    const stop = view.stop + rate * (across * flow[0] + down * flow[1]) / (flow[0] ** 2 + flow[1] ** 2 + 1e-6);
    view.stop = closed ? (stop % last + last) % last : clamp(stop, 0, last);
    view.rise = clamp(view.rise + 5 * rate * down, -1, 1);
  }
  request();
}

function fromMiddle(x, y) {
  const box = canvas.getBoundingClientRect();
  return [x - box.left - box.width / 2, y - box.top - box.height / 2];
}

const fingers = new Map();
canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  fingers.set(event.pointerId, event);
  slider.blur(); // Or it would keep the arrow keys.
};
canvas.onpointerup = canvas.onpointercancel = (event) => fingers.delete(event.pointerId);
canvas.onpointermove = (event) => {
  const before = fingers.get(event.pointerId);
  if (!before) return;
  fingers.set(event.pointerId, event);
  const other = [...fingers.values()].find((finger) => finger !== event);
  const gap = (finger) => Math.hypot(finger.clientX - other.clientX, finger.clientY - other.clientY) + 1;
  move({
    across: (event.clientX - before.clientX) / fingers.size,
    down: (event.clientY - before.clientY) / fingers.size,
    zoom: other ? gap(event) / gap(before) : 1,
    about: other && fromMiddle((before.clientX + other.clientX) / 2, (before.clientY + other.clientY) / 2),
    sliding: Boolean(other) || event.shiftKey || event.buttons > 1,
  });
};
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const zoom = Math.exp(-clamp(event.deltaY * (event.deltaMode ? 0.03 : 0.001), -0.3, 0.3));
  move({ zoom, about: fromMiddle(event.clientX, event.clientY) });
}, { passive: false });
canvas.oncontextmenu = (event) => event.preventDefault();
addEventListener("keydown", (event) => {
  const step = {
    ArrowLeft: { across: 20 }, ArrowRight: { across: -20 }, ArrowUp: { down: 20 }, ArrowDown: { down: -20 },
    "+": { zoom: 1.1 }, "=": { zoom: 1.1 }, "-": { zoom: 1 / 1.1 },
  }[event.key];
  if (!step || event.ctrlKey || event.metaKey || event.altKey || (event.target === slider && !step.zoom)) return;
  event.preventDefault();
  move({ ...step, sliding: event.shiftKey });
});
document.getElementById("home").onclick = () => {
  view = { ...HOME };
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
  const { clientWidth, clientHeight } = canvas, look = Number(slider.value), { focal, centre } = lens();
  const density = share * Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / (clientWidth * clientHeight + 1)));
  const [width, height] = [clientWidth, clientHeight].map((side) => Math.max(1, Math.round(density * side)));
  if (width !== canvas.width || height !== canvas.height) Object.assign(canvas, { width, height });
  draw?.(camera(view.stop, view.rise), density * focal, centre, look);
  thumbnails.forEach((thumbnail, at) => thumbnail.setAttribute("aria-pressed", at === Math.round(look)));
}

function start() {
  try {
    const gl = canvas.getContext("webgl2", { antialias: false, depth: false, alpha: false });
    if (!gl) throw new Error("This browser has no WebGL 2, or has it switched off. Try another one.");
    draw = prepare(gl);
  } catch (error) {
    draw = null;
    failure.textContent = `The scene cannot be shown. ${error.message}`;
  }
  document.body.classList.toggle("shown", draw !== null);
  request();
}

canvas.addEventListener("webglcontextlost", (event) => {
  event.preventDefault(); // So that a phone gives it back.
  failure.textContent = "The browser has stopped drawing the scene. Reload the page.";
  document.body.classList.remove("shown");
});
canvas.addEventListener("webglcontextrestored", start);
new ResizeObserver(() => request()).observe(canvas);
start();
