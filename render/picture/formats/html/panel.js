
// The details panel, and search. A model's words only ever become text nodes.

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

let everything;

/** The entries, and then the nodes and blocks that another entry is drawn for. undrawn.py says how those are packed. */
function allEntries() {
  everything ??= entries.concat(
    data.undrawn.flatMap(([text, first, step, count]) =>
      Array.from({ length: count }, (_, n) => {
        const numbers = first.map((number, at) => number + n * step[at]);
        const [name, kind, shown, why, own] = JSON.parse(text.map((piece, at) => piece + (numbers[at] ?? "")).join(""));
        return { name, kind, why, own, drawn: entries[shown], item: entries[shown].item };
      }),
    ),
  );
  return everything;
}

const named = (name) => entries.find((entry) => entry.name === name) ?? allEntries().find((entry) => entry.name === name);

/** Says how something with no box of its own is drawn. */
function standIn({ name, why, drawn }) {
  if (why === "hidden") return `Hidden in the picture, next to ${drawn.name}.`;
  const [ours, theirs] = [name, drawn.name].map((text) => text.match(/\d+/g) ?? []);
  const at = ours.findIndex((number, index) => number !== theirs[index]);
  const alike = name.replace(/\d+/g, "0") === drawn.name.replace(/\d+/g, "0");
  if (why === "copy" && alike) return `Copy ${ours[at]} is drawn as copy ${theirs[at]}, ${drawn.name}.`;
  return `${why === "copy" ? "This copy is drawn as the first," : "Drawn as"} ${drawn.name}.`;
}

/** A later copy has the options and the counts of the first. Its inputs, outputs, weights and members are its own. */
function sectionsOf({ sections, why, own, drawn }) {
  if (!drawn || why === "hidden") return sections ?? own;
  const mine = new Map(own);
  const merged = (heading, rows) => [...mine.get(heading), ...(heading === "Parameters" ? rows.filter(isACount) : [])];
  return drawn.sections.map(([heading, rows]) => [heading, mine.has(heading) ? merged(heading, rows) : rows]);
}

const isACount = ([label]) => /^trainable( in |$)/.test(label);

function linkTo(label, target) {
  const onclick = () => follow(typeof target === "number" ? entries[target] : named(target));
  return target === undefined ? label : make("button", { className: "link", onclick }, label);
}

const verdictOf = ({ severity, code }) => make("b", { className: severity }, `${severity}[${code}]`);

function quote(source) {
  const [place, text, label] = source ?? [];
  return source ? [make("p", { className: "kind" }, place, label && `: ${label}`), text && make("pre", {}, text)] : [];
}

function finding(diagnostic, entry) {
  const { severity, node, message, origin, notes, evidence, help, source, places } = diagnostic;
  const said = (kind, text) => make("p", {}, make("b", {}, `${kind}: `), text);
  return make(
    "div",
    { className: `finding ${severity}` },
    make("p", {}, verdictOf(diagnostic), node && node !== entry.name && ` in ${node}`),
    make("p", {}, message),
    ...quote(source),
    origin && make("p", {}, linkTo(origin[0], origin[2]), `: ${origin[1]}`),
    ...places.flatMap(([place, text, label]) => quote([place, text, label !== origin?.[1] && label])),
    ...notes.map((note) => said("note", note)),
    evidence && said("evidence", evidence),
    help && said("help", help),
  );
}

function describe(entry) {
  const row = ([label, value, target]) =>
    make("div", { className: "row" }, label && make("dt", {}, linkTo(label, target)), make("dd", {}, value));
  const like = entry.why === "hidden" ? entry : (entry.drawn ?? entry);
  const remarks = entry.drawn ? [standIn(entry)] : (entry.remarks ?? []);
  const found = (like.diagnostics ?? []).filter(({ node }) => !entry.drawn || node === entry.name);
  const parts = [
    make("h2", {}, entry.name),
    make("p", { className: "kind" }, entry.kind),
    ...remarks.map((remark) => make("p", { className: "remark" }, remark)),
    ...found.slice(0, 100).map((diagnostic) => finding(diagnostic, entry)),
    ...sectionsOf(entry).flatMap(([heading, rows]) => [make("h3", {}, heading), make("dl", {}, ...rows.map(row))]),
    like.source && make("h3", {}, "Source"),
    ...quote(like.source),
  ];
  byId("details").replaceChildren(...parts.filter(Boolean));
  byId("details").scrollTop = 0;
}

/** What a search looks through: ids, titles, ops, the names and values of options and outputs, and weights' names. */
function wordsOf(entry) {
  const own = sectionsOf(entry).filter(([heading]) => heading === "Outputs" || heading === "Options");
  const said = own.flatMap(([, rows]) => rows.flatMap(([label, value]) => (label === "output" ? [value] : [label, value])));
  const weights = (new Map(sectionsOf(entry)).get("Parameters") ?? []).filter((row) => !isACount(row));
  return [entry.name, entry.kind, entry.title, ...said, ...weights.map(([name]) => name)].join("\n").toLowerCase();
}

/**
 * What holds every word of `query`: that of this very id first, then by name, by op, and by anything else.
 * A later copy is listed only for its own id, or if its twin in the first copy is no match.
 */
function matches(query) {
  const exact = query.trim();
  const whole = exact.toLowerCase();
  const words = whole.split(/\s+/);
  const listed = new Set();
  const rank = (entry) => {
    const name = entry.name.toLowerCase();
    const twin = entry.why === "hidden" ? entry : (entry.drawn ?? entry);
    if (name !== whole && listed.has(twin)) return -1;
    entry.words ??= wordsOf(entry);
    if (name !== whole && !words.every((word) => entry.words.includes(word))) return -1;
    listed.add(twin);
    const ways = [entry.name.trim() === exact, name === whole, name.endsWith(`/${whole}`), name.includes(whole)];
    const place = [...ways, entry.kind.toLowerCase() === whole, true].indexOf(true);
    return place + (entry.drawn && place > 1 ? 10 : 0);
  };
  const ranked = allEntries().map((entry) => [rank(entry), entry]).filter(([place]) => place >= 0);
  return ranked.sort((a, b) => a[0] - b[0]).map(([, entry]) => entry);
}
