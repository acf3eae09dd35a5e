
// What is selected and open, and the controls that change it.

const MOST_RESULTS = 50;
const LEGIBLE = 0.8;
const search = byId("search");
const itemAt = new Map();
let extent;
let selected = null;
let found = [];
let chosen = 0;
let visited = -1;

function refresh() {
  extent = arrange();
  mark();
}

/** Rings the selection, and dims what a search does not match. */
function mark() {
  const item = selected?.item.shownAs;
  byId("ring").classList.toggle("gone", !item);
  if (item) setAll(byId("ring"), boundsOf(item.at, 4));
  if (item) picture.setAttribute("aria-activedescendant", faceOf(item).id);
  else picture.removeAttribute("aria-activedescendant");
  for (const link of links) {
    link.element.classList.toggle("near", link.source.shownAs === item || link.target.shownAs === item);
  }
  const matched = new Set(found.map((entry) => faceOf(entry.item.shownAs)));
  for (const element of itemAt.keys()) element.classList.toggle("match", matched.has(element));
  picture.classList.toggle("searching", !byId("found").hidden);
}

let inView = null;

/** The blocks around the middle of the window, from the outside in. */
function showPath() {
  const block = camera.blockInView();
  if (block === inView) return;
  const crumbs = [];
  for (let each = (inView = block); each; each = each.parent) {
    const { entry } = each;
    crumbs.unshift(make("button", { tabIndex: -1, title: entry.name, onclick: () => jump(entry) }, entry.title));
  }
  byId("path").replaceChildren(make("button", { tabIndex: -1, onclick: fit }, data.overview.name), ...crumbs);
  byId("path").scrollLeft = byId("path").scrollWidth;
}

/** `record` says how the address follows: as a new step of the history, in place of the last, or not at all. */
function select(entry, record = "pushState") {
  selected = entry;
  describe(entry ?? data.overview);
  const drawn = entry?.why === "copy" ? entry.drawn : entry;
  const isHere = (diagnostic) => diagnostic && entries[diagnostic.entry] === drawn;
  data.diagnostics.forEach((each) => each.button.setAttribute("aria-current", isHere(each)));
  if (!isHere(data.diagnostics[visited]) && data.diagnostics.some(isHere)) visited = data.diagnostics.findIndex(isHere);
  const hash = entry ? `#${encodeURIComponent(entry.name).replaceAll("%2F", "/")}` : "";
  const hasAddress = location.protocol !== "about:"; // in a frame of a docs page, it has none
  if (record && hasAddress && hash !== location.hash) history[record](null, "", hash || location.pathname + location.search);
  mark();
}

/** Opens the blocks around `entry`, and brings it into view at a size that can be read. */
function jump(entry, record) {
  if (!entry) return;
  for (let block = entry.item.parent; block; block = block.parent) block.open = true;
  refresh();
  select(entry, record);
  if (camera.scale < LEGIBLE) camera.scale = 1;
  camera.centre(entry.item.at);
  camera.confine(extent);
}

function followAddress() {
  const written = location.hash.slice(1);
  let name = written;
  try {
    name = decodeURIComponent(written);
  } catch {
    // a name with a bare % in it
  }
  const entry = written && (named(name) ?? named(written));
  if (entry) return jump(entry, null);
  select(null, null);
  if (written) byId("details").prepend(make("p", { className: "remark" }, `This model has no node ${name}.`));
}

function keepSelectionInView() {
  if (selected) camera.reach(selected.item.shownAs.at);
}

/** A link in the panel goes with the panel's old contents, so the panel takes the focus. */
function follow(entry) {
  jump(entry);
  byId("details").focus();
}

/** The block's start stays where it is on the screen. */
function toggle(block, open = !block.open) {
  const was = block.at;
  const middle = (rect) => (rect[ACROSS] + rect[ACROSS + 2]) / 2;
  block.open = open;
  refresh();
  camera.pan(...pointAt(middle(was) - middle(block.at), was[ALONG] - block.at[ALONG]).map((by) => by * camera.scale));
  select(block.entry, "replaceState");
  camera.reach([block.at[2], block.at[1], block.at[2], block.at[1]]);
}

function toggleAll(open) {
  blocks.forEach((block) => (block.open = open));
  refresh();
  camera.fit(extent, LEGIBLE, selected?.item.shownAs.at ?? items[0]?.at);
  keepSelectionInView();
}

function step(by) {
  const stops = items.filter((item) => item.shownAs === item && item.entry);
  const at = stops.indexOf(selected?.item.shownAs);
  walkTo(stops[clamp(at + by, 0, stops.length - 1)]);
}

function walkTo(item) {
  if (!item) return;
  select(item.entry, "replaceState");
  camera.reach(item.at);
}

function visit(index) {
  const count = data.diagnostics.length;
  if (!count) return;
  visited = (index + count) % count;
  const { entry, button } = data.diagnostics[visited];
  if (entry === null) select(null);
  else jump(entries[entry]);
  button.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function showResults() {
  const searching = document.activeElement === search && search.value.trim() !== "";
  found = searching ? matches(search.value) : [];
  const option = (entry, index) =>
    make(
      "li",
      { id: `result-${index}`, role: "option", onclick: () => accept(entry) },
      make("span", {}, entry.name),
      make("span", { className: "kind" }, entry.kind, entry.copies > 1 && ` × ${entry.copies.toLocaleString("en")}`),
      entry.drawn && make("span", { className: "remark" }, standIn(entry)),
    );
  byId("results").replaceChildren(...found.slice(0, MOST_RESULTS).map(option));
  const count = `${found.length.toLocaleString("en")} ${found.length === 1 ? "match" : "matches"}`;
  byId("count").textContent = found.length > MOST_RESULTS ? `The first ${MOST_RESULTS} of ${count}` : count;
  byId("found").hidden = !searching;
  search.setAttribute("aria-expanded", searching);
  choose(0);
  mark();
}

function choose(index) {
  const options = [...byId("results").children];
  chosen = clamp(index, 0, options.length - 1);
  options.forEach((option, at) => option.setAttribute("aria-selected", at === chosen));
  options[chosen]?.scrollIntoView({ block: "nearest" });
  search.setAttribute("aria-activedescendant", options[chosen]?.id ?? "");
}

function accept(entry) {
  if (!entry) return;
  picture.focus();
  jump(entry);
}

function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    const action = actions[event.shiftKey && event.key.startsWith("Arrow") ? `Shift+${event.key}` : event.key];
    const typing = event.target === search && target !== search;
    if (!action || typing || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    event.preventDefault();
    action(selected?.item.shownAs);
  });
}

onKeys(search, {
  ArrowDown: () => choose(chosen + 1),
  ArrowUp: () => choose(chosen - 1),
  Enter: () => accept(found[chosen]),
  Escape: () => {
    search.value = "";
    picture.focus();
  },
});

onKeys(picture, {
  ArrowDown: () => step(1),
  ArrowUp: () => step(-1),
  Home: () => step(-Infinity),
  End: () => step(Infinity),
  ArrowRight: (item) => (item && isClosed(item) ? toggle(item) : step(1)),
  ArrowLeft: (item) => (item?.open ? toggle(item) : item?.parent ? walkTo(item.parent) : step(-1)),
  Enter: (item) => item?.card && toggle(item),
  " ": (item) => item?.card && toggle(item),
  "Shift+ArrowUp": () => camera.pan(0, 80),
  "Shift+ArrowDown": () => camera.pan(0, -80),
  "Shift+ArrowLeft": () => camera.pan(80, 0),
  "Shift+ArrowRight": () => camera.pan(-80, 0),
});

function zoom(factor) {
  camera.zoom(factor);
  keepSelectionInView();
}

const zoomIn = () => zoom(1.25);
const zoomOut = () => zoom(0.8);
const fit = () => camera.fit(extent);

onKeys(document, {
  "/": () => {
    search.focus();
    search.select();
  },
  n: () => visit(visited + 1),
  p: () => visit(Math.max(visited, 0) - 1),
  "+": zoomIn,
  "=": zoomIn,
  "-": zoomOut,
  0: fit,
  Escape: () => {
    select(null);
    picture.focus();
  },
});

for (const event of ["input", "focus", "blur"]) search.addEventListener(event, showResults);
byId("found").onmousedown = (event) => event.preventDefault(); // the search box keeps the focus
byId("zoom-in").onclick = zoomIn;
byId("zoom-out").onclick = zoomOut;
byId("fit").onclick = fit;
byId("open-all").onclick = () => toggleAll(true);
byId("close-all").onclick = () => toggleAll(false);

// The reader's choice of theme holds for every page that starts in the same one.
const root = document.documentElement;
const THEME_KEY = `modelviz-theme-${root.dataset.theme}`;

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    // a sandboxed frame has none, and a browser may be set to refuse it
  }
}

root.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? root.dataset.theme;
byId("theme").onclick = () => {
  root.dataset.theme = getComputedStyle(root).colorScheme === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, root.dataset.theme));
};

// A double click acts on what its first click hit, which a switch may have moved since.
let clicked = null;
picture.onclick = (event) => {
  if (travelled >= 4) return;
  if (event.detail === 2) return clicked?.card && toggle(clicked);
  const block = blocks.find((each) => each.switch.contains(event.target));
  clicked = itemAt.get(event.target.closest("[role=treeitem]"));
  if (block) toggle(block);
  else select(clicked?.entry ?? null);
};

for (const entry of entries) {
  const item = (entry.item = items[entry.item]);
  if (item.entry) continue; // a box of several nodes comes before them
  item.entry = entry;
  for (const element of [item.element, item.cardElement].filter(Boolean)) {
    setAll(element, { role: "treeitem", "aria-label": `${entry.name}, ${entry.kind}`, "aria-level": item.level });
    if (item.card) element.setAttribute("aria-expanded", element === item.element);
    itemAt.set(element, item);
  }
}

data.diagnostics.forEach((diagnostic, index) => {
  const { entry, node, message } = diagnostic;
  ((entries[entry] ?? data.overview).diagnostics ??= []).push(diagnostic);
  const heading = make("span", {}, verdictOf(diagnostic), node && ` ${node}`);
  diagnostic.button = make("button", { onclick: () => visit(index) }, heading, make("span", {}, message));
  byId("diagnostics").lastChild.append(make("li", {}, diagnostic.button));
});

byId("diagnostics").hidden = !data.diagnostics.length;
byId("path").hidden = byId("open-all").hidden = byId("close-all").hidden = !blocks.length;
byId("facts").textContent = data.facts;
Object.assign(byId("notice"), { hidden: !data.notice, textContent: `This picture is ${data.notice}.` });
refresh();
select(null, null);
addEventListener("hashchange", followAddress);

// In a hidden tab of a docs page the picture has no size yet, so the first fit waits for one.
let fitted = false;
new ResizeObserver(() => {
  if (!picture.clientWidth) return;
  if (!fitted) {
    camera.fit(extent, LEGIBLE, items[data.start]?.shownAs.at);
    followAddress();
  }
  fitted = true;
  camera.pan(0, 0);
  keepSelectionInView();
}).observe(picture.parentElement);
