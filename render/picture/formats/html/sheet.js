// Places the picture for the blocks that are open now.
//
// It was laid out with every block open. Closing one leaves stretches of each axis that nothing needs, and
// those are squeezed out. That keeps everything in order, so boxes stay apart and links stay square.
// A point is [x, y] and a rectangle [left, top, right, bottom], so `axis` and `axis + 2` index its two sides.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { items, links, entries } = data;
const [ACROSS, ALONG] = data.upright ? [0, 1] : [1, 0];
const CLEAR = 12;
const BEND = 9;

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const setAll = (element, values) => Object.entries(values).forEach((pair) => element.setAttribute(...pair));
const boundsOf = (r, by = 0) => ({ x: r[0] - by, y: r[1] - by, width: r[2] - r[0] + 2 * by, height: r[3] - r[1] + 2 * by });
const pointAt = (across, along) => (data.upright ? [across, along] : [along, across]);

const SWITCH = '<g class="switch"><rect x="-9" y="-9" width="18" height="18" rx="4"/><rect class="reach" x="-9" y="-9" width="18" height="18"/><path/></g>';
const blocks = items.filter((item) => item.card);
byId("switches").innerHTML = SWITCH.repeat(blocks.length);
[...byId("switches").children].forEach((element, index) => (blocks[index].switch = element));
items.forEach((item, index) => {
  item.parent = items[item.parent];
  item.level = (item.parent?.level ?? 0) + 1;
  item.element = byId(`i${index}`);
  item.cardElement = byId(`c${index}`);
});
links.forEach((link, index) => {
  const element = byId(`l${index}`).firstElementChild;
  const [line, head, label] = ["path", "polygon", "text"].map((name) => element.querySelector(name));
  Object.assign(link, { source: items[link.source], target: items[link.target], element, line, head, label });
});

const isClosed = (item) => Boolean(item.card) && !item.open;
const faceOf = (item) => (isClosed(item) ? item.cardElement : item.element);

/** Shows each item that no closed block hides, and returns the rectangle around them all. */
function arrange() {
  for (const item of items) {
    const outer = item.parent?.shownAs;
    item.shownAs = outer && isClosed(outer) ? outer : item;
  }
  const shown = items.filter((item) => item.shownAs === item);
  for (const link of links) link.points = link.source.shownAs === link.target.shownAs ? null : routeOf(link);
  const squeezes = [0, 1].map((axis) => squeeze(axis, shown));
  const moved = (numbers) => numbers.map((number, index) => squeezes[index % 2](number));
  for (const item of items) {
    for (const element of [item.element, item.cardElement]) {
      element?.classList.toggle("gone", item.shownAs !== item || element !== faceOf(item));
    }
    item.switch?.classList.toggle("gone", item.shownAs !== item);
  }
  shown.forEach((item) => place(item, moved));
  links.forEach((link) => draw(link, moved));
  const corners = [...shown.map((item) => item.at), ...links.flatMap((link) => link.points?.map(moved) ?? [])];
  const all = corners.reduce(
    (r, c) => [Math.min(r[0], c[0]), Math.min(r[1], c[1]), Math.max(r[2], c.at(-2)), Math.max(r[3], c.at(-1))],
    [Infinity, Infinity, -Infinity, -Infinity],
  );
  return corners.length ? all : [0, 0, 1, 1];
}

/** The link's corners, cut short where it begins or ends inside a closed block. */
function routeOf({ route, source, target }) {
  let points = route;
  if (isClosed(target.shownAs)) {
    const { rect, card } = target.shownAs;
    points = ending(points, rect[ALONG] - 4, card[ALONG], card, 1);
  }
  if (isClosed(source.shownAs)) {
    const { rect, card } = source.shownAs;
    points = ending([...points].reverse(), rect[ALONG + 2], card[ALONG + 2], card, -1).reverse();
  }
  return points;
}

/** Follows `points` as far as `turn`, steps sideways there if it would miss the card, and stops at `end`. */
function ending(points, turn, end, card, sense) {
  const before = points.filter((point, index) => !index || (point[ALONG] - turn) * sense < 0);
  const across = before.at(-1)[ACROSS];
  const port = clamp(across, card[ACROSS] + CLEAR, card[ACROSS + 2] - CLEAR);
  const inset = Math.min(2 * CLEAR, (card[ACROSS + 2] - card[ACROSS]) / 2);
  const aside = clamp(across, card[ACROSS] + inset, card[ACROSS + 2] - inset);
  if (port === across) return [...before, pointAt(across, end)];
  return [...before, pointAt(across, turn), pointAt(aside, turn), pointAt(aside, end)];
}

/** A function from old to new coordinates, without the stretches that only closed blocks took. */
function squeeze(axis, shown) {
  const steps = [];
  const span = (from, to, freed, needed) => steps.push([from, freed, needed], [to, -freed, -needed]);
  const need = (from, to, margin) => span(from - margin, to + margin, 0, 1);
  for (const item of shown) {
    const [from, to] = [item.rect[axis], item.rect[axis + 2]];
    if (isClosed(item)) {
      span(from, to, 1, 0);
      need(item.card[axis], item.card[axis + 2], 0);
      if (axis === ALONG) need(from, item.card[axis], 0);
    } else if (item.card) {
      need(from, from, CLEAR);
      need(to, to, CLEAR);
      need(from, item.heading[axis + 2], CLEAR);
    } else {
      need(from, to, axis === ALONG ? 2 * CLEAR : CLEAR);
    }
  }
  for (const link of links) {
    link.points?.slice(1, -1).forEach((corner) => need(corner[axis], corner[axis], CLEAR));
  }
  const cuts = [];
  let [freed, needed, lost, last] = [0, 0, 0, 0];
  for (const [at, freeing, needing] of steps.sort((a, b) => a[0] - b[0])) {
    if (freed && !needed && at > last) {
      cuts.push({ from: last, to: at, lost });
      lost += at - last;
    }
    [freed, needed, last] = [freed + freeing, needed + needing, at];
  }
  return (value) => {
    let [low, high] = [0, cuts.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (cuts[middle].from < value) low = middle + 1;
      else high = middle;
    }
    const cut = cuts[low - 1];
    return cut ? value - cut.lost - (Math.min(value, cut.to) - cut.from) : value;
  };
}

function shift(element, from, to) {
  element?.setAttribute("transform", `translate(${to[0] - from[0]} ${to[1] - from[1]})`);
}

function place(item, moved) {
  const at = (item.at = moved(isClosed(item) ? item.card : item.rect));
  if (!item.card) return shift(item.element, item.rect, at);
  if (item.open) {
    setAll(item.element.querySelector("rect"), boundsOf(at));
    item.element.querySelectorAll("text").forEach((text) => shift(text, item.heading, moved(item.heading)));
  } else {
    item.cardElement.setAttribute("transform", `translate(${at[0]} ${at[1]}) scale(${item.scale})`);
  }
  shift(item.switch, [4, -4], [at[2], at[1]]);
  item.switch.lastChild.setAttribute("d", item.open ? "M-4 0H4" : "M-4 0H4M0-4V4");
}

const distance = (a, b) => Math.abs(a[0] - b[0]) + Math.abs(a[1] - b[1]);
const towards = (a, b, by) => a.map((value, axis) => value + ((b[axis] - value) * by) / (distance(a, b) || 1));

function draw(link, moved) {
  link.element.classList.toggle("gone", !link.points);
  if (!link.points) return;
  const points = link.points.map(moved);
  const [before, tip] = points.slice(-2);
  const pointed = !link.target.shownAs.fork;
  const base = towards(tip, before, 7.5);
  const bends = points.slice(1, -1).map((corner, index) => {
    const [previous, next] = [points[index], points[index + 2]];
    const radius = Math.min(BEND, distance(previous, corner) / 2, distance(corner, next) / 2);
    return `L${towards(corner, previous, radius)}Q${corner} ${towards(corner, next, radius)}`;
  });
  link.line.setAttribute("d", `M${points[0]}${bends.join("")}L${pointed ? towards(base, tip, 1) : tip}`);
  const half = 3.5 + 0.5 * (link.line.getAttribute("stroke-width") > 1.5);
  const wing = (side) => (base[0] === tip[0] ? [base[0] + side, base[1]] : [base[0], base[1] + side]);
  link.head.setAttribute("points", pointed ? `${tip} ${wing(half)} ${wing(-half)}` : "");
  shift(link.label, link.route[0], points[0]);
}
