
// The details panel, and search. A model's words only ever become text nodes.

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

const linkTo = (label, entry) =>
  entry === undefined ? label : make("button", { className: "link", onclick: () => follow(entries[entry]) }, label);

const verdictOf = ({ severity, code }) => make("b", { className: severity }, `${severity}[${code}]`);

const quote = (source) => (source ? [make("p", { className: "kind" }, source[0]), source[1] && make("pre", {}, source[1])] : []);

function finding(diagnostic, entry) {
  const { severity, node, message, origin, notes, help, source } = diagnostic;
  const said = (kind, text) => make("p", {}, make("b", {}, `${kind}: `), text);
  return make(
    "div",
    { className: `finding ${severity}` },
    make("p", {}, verdictOf(diagnostic), node && node !== entry.name && ` in ${node}`),
    make("p", {}, message),
    origin && make("p", {}, linkTo(origin[0], origin[2]), `: ${origin[1]}`),
    ...notes.map((note) => said("note", note)),
    help && said("help", help),
    ...(source?.[0] === entry.source?.[0] ? [] : quote(source)),
  );
}

function describe(entry) {
  const row = ([label, value, target]) =>
    make("div", { className: "row" }, label && make("dt", {}, linkTo(label, target)), make("dd", {}, value));
  const parts = [
    make("h2", {}, entry.name),
    make("p", { className: "kind" }, entry.kind),
    ...(entry.remarks ?? []).map((remark) => make("p", { className: "remark" }, remark)),
    ...(entry.diagnostics ?? []).slice(0, 100).map((diagnostic) => finding(diagnostic, entry)),
    ...entry.sections.flatMap(([heading, rows]) => [make("h3", {}, heading), make("dl", {}, ...rows.map(row))]),
    entry.source && make("h3", {}, "Source"),
    ...quote(entry.source),
  ];
  byId("details").replaceChildren(...parts.filter(Boolean));
  byId("details").scrollTop = 0;
}

/** The entries that hold every word of `query`: those that it names first, then by op, then by shape or option. */
function matches(query) {
  const whole = query.trim().toLowerCase();
  const words = whole.split(/\s+/);
  const rank = (entry) => {
    const name = entry.name.toLowerCase();
    const own = entry.sections.filter(([heading]) => heading === "Outputs" || heading === "Options");
    entry.words ??= [name, entry.kind, ...own.flatMap(([, rows]) => rows.map((row) => row[1]))].join("\n").toLowerCase();
    if (!words.every((word) => entry.words.includes(word))) return -1;
    return [name === whole, name.endsWith(`/${whole}`), name.includes(whole), entry.kind.toLowerCase() === whole, true].indexOf(true);
  };
  const ranked = entries.map((entry) => [rank(entry), entry]).filter(([place]) => place >= 0);
  if (ranked.length) return ranked.sort((a, b) => a[0] - b[0]).map(([, entry]) => entry);
  // Only the first copy of a repeat is drawn, so decoder/7/attention finds decoder/0/attention.
  const numberless = (text) => text.toLowerCase().replace(/\d+/g, "0");
  return entries.filter((entry) => entry.copies > 1 && /\D/.test(whole) && numberless(entry.name).includes(numberless(whole)));
}
