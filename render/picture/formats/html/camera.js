
// Pan and zoom, by mouse, wheel, touch and key.

const picture = byId("picture");
const MARGIN = 28;

const camera = {
  x: 0,
  y: 0,
  scale: 1,
  size: () => [picture.clientWidth, picture.clientHeight],

  pan(x, y) {
    this.x += x;
    this.y += y;
    const [backX, backY] = this.wayToABox([x, y]);
    this.x += backX;
    this.y += backY;
    byId("sheet").setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
    showPath();
  },

  /** The innermost open block halfway along the window. Of two side by side, it is the nearer to the middle. */
  blockInView() {
    const middle = this.size().map((side) => side / 2);
    const off = (block, axis) => {
      const [from, to] = this.onScreen(block.at, axis);
      return Math.max(from - middle[axis], middle[axis] - to, 0);
    };
    const halfway = blocks.filter((block) => block.open && block.shownAs === block && !off(block, ALONG));
    halfway.sort((a, b) => off(a, ACROSS) - off(b, ACROSS));
    const within = (outer) => {
      const inner = halfway.find((block) => block.parent === outer);
      return inner ? within(inner) : outer;
    };
    return within(undefined);
  },

  /** The least pan that leaves some box in sight. Across a gap, it goes on to the next box instead of back. */
  wayToABox(move) {
    const size = this.size();
    let best = { cost: Infinity, way: [0, 0] };
    for (const item of items) {
      if (item.shownAs !== item || item.open || item.fork) continue;
      const way = size.map((side, axis) => {
        const [from, to] = this.onScreen(item.at, axis);
        const wanted = Math.min(to - from, side / 2);
        return Math.max(wanted - to, Math.min(0, side - wanted - from));
      });
      const onwards = way.every((by, axis) => !by || by * move[axis] > 0);
      const cost = Math.hypot(...way) + (onwards ? 0 : 1e9);
      if (cost < best.cost) best = { cost, way };
      if (!cost) break;
    }
    return best.way;
  },

  /** The point `about` of the window stays where it is. */
  zoom(factor, about = this.size().map((side) => side / 2)) {
    const change = clamp(this.scale * factor, Math.min(this.scale, 0.02), 4) / this.scale;
    this.scale *= change;
    this.pan((about[0] - this.x) * (1 - change), (about[1] - this.y) * (1 - change));
  },

  /** Shows all of `rect`, or the part around `start` if that would take a scale below `least`. */
  fit(rect, least = 0, start = rect) {
    const fits = this.size().map((side, axis) => Math.max(side - 2 * MARGIN, 1) / (rect[axis + 2] - rect[axis]));
    const whole = Math.min(...fits, 1.15);
    this.scale = whole >= least ? whole : clamp(fits[ACROSS], least, 1);
    this.centre(start);
    this.confine(rect);
  },

  centre(rect) {
    const [x, y] = this.size().map((side, axis) => {
      const spare = side - (rect[axis + 2] - rect[axis]) * this.scale;
      return Math.max(spare / 2, MARGIN) - rect[axis] * this.scale;
    });
    this.pan(x - this.x, y - this.y);
  },

  /** Leaves no empty room on one side of `rect` while its other side is out of sight. */
  confine(rect) {
    const [x, y] = this.size().map((side, axis) => {
      const [from, to] = this.onScreen(rect, axis);
      const [start, end] = [MARGIN - from, side - MARGIN - to];
      return end > start ? (start + end) / 2 : clamp(0, end, start);
    });
    this.pan(x, y);
  },

  onScreen(rect, axis) {
    return [rect[axis], rect[axis + 2]].map((value) => value * this.scale + [this.x, this.y][axis]);
  },

  /** Pans as little as it takes to show `rect`, or else its beginning. */
  reach(rect) {
    const [x, y] = this.size().map((side, axis) => {
      const [from, to] = this.onScreen(rect, axis);
      return Math.max(MARGIN - from, Math.min(0, side - MARGIN - to));
    });
    this.pan(x, y);
  },
};

const pointers = new Map();
let travelled = 0;

function pointOf(event) {
  const { left, top } = picture.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

picture.addEventListener("pointerdown", (event) => {
  if (!pointers.size) travelled = 0;
  if (event.button === 0) pointers.set(event.pointerId, pointOf(event));
});

picture.addEventListener("pointermove", (event) => {
  const [was, now] = [pointers.get(event.pointerId), pointOf(event)];
  if (!was) return;
  const other = [...pointers.values()].find((point) => point !== was);
  pointers.set(event.pointerId, now);
  travelled += distance(was, now);
  if (travelled < 4) return;
  picture.setPointerCapture(event.pointerId);
  picture.classList.add("dragged");
  const apart = (point) => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
  if (other) camera.zoom(apart(now) / apart(was), other);
  else camera.pan(now[0] - was[0], now[1] - was[1]);
});

for (const ending of ["pointerup", "pointercancel"]) {
  addEventListener(ending, (event) => {
    pointers.delete(event.pointerId);
    picture.classList.remove("dragged");
  });
}

picture.addEventListener(
  "wheel",
  (event) => {
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && window !== top && !document.hasFocus()) return; // let the page around it scroll
    event.preventDefault();
    const [x, y] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 16 : 1));
    if (zooms) camera.zoom(Math.exp(-clamp(y, -25, 25) / 100), pointOf(event));
    else camera.pan(-x, -y);
  },
  { passive: false },
);
