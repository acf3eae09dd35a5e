
// The picture with the blocks that are open now, as an SVG or PNG file, or on paper.

const PADDING = 16;
const MOST_SIDE = 16384; // of a canvas, in the browsers that allow the least
const MOST_AREA = 2 ** 24;

/** An SVG that needs nothing from this page. On paper it is light, as its attributes are; a file has today's theme. */
function figure(inTheme) {
  const sheet = byId("sheet").cloneNode(true);
  sheet.querySelectorAll(".gone, #ring, #switches").forEach((element) => element.remove());
  const bounds = boundsOf(extent, PADDING);
  const svg = picture.cloneNode(false);
  const paper = svg.appendChild(byId("ring").cloneNode(false));
  svg.append(sheet);
  const colours = getComputedStyle(document.documentElement);
  const colourOf = (role) => colours.getPropertyValue(`--${role}`).trim();
  for (const element of [svg, ...svg.querySelectorAll("*")]) {
    for (const [, use, role] of inTheme ? element.classList.value.matchAll(/mv-(fill|stroke)-(\S+)/g) : []) {
      element.setAttribute(use, colourOf(role));
    }
    for (const name of element.getAttributeNames()) {
      if (/^(id|class|role|tabindex|aria-.*)$/.test(name)) element.removeAttribute(name);
    }
  }
  sheet.removeAttribute("transform");
  setAll(paper, { ...bounds, rx: 0, fill: inTheme ? colourOf("paper") : "none" });
  setAll(svg, { width: bounds.width, height: bounds.height, viewBox: Object.values(bounds).join(" ") });
  return svg;
}

const figureText = () => new XMLSerializer().serializeToString(figure(true));

function save(blob, suffix) {
  const href = URL.createObjectURL(blob);
  make("a", { href, download: `${document.title}.${suffix}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function savePng() {
  const image = make("img", { src: `data:image/svg+xml,${encodeURIComponent(figureText())}` });
  await image.decode();
  const { width, height } = boundsOf(extent, PADDING);
  const scale = Math.min(2, MOST_SIDE / Math.max(width, height), Math.sqrt(MOST_AREA / (width * height)));
  const canvas = make("canvas", { width: width * scale, height: height * scale });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((blob) => save(blob, "png"));
}

byId("save-svg").onclick = () => save(new Blob([figureText()], { type: "image/svg+xml" }), "svg");
byId("save-png").onclick = savePng;
addEventListener("beforeprint", () => byId("printed").replaceChildren(figure(false)));
addEventListener("afterprint", () => byId("printed").replaceChildren());
