import { call } from "./api.js";
import { $, html, length, number, percent, reporting } from "./dom.js";
import { drawingPad } from "./pad.js";

const MOST_CARDS = 200;
const MOST_NAMED = 20;
let drawingCard = null;

export function open({ classes, input }) {
  const more = classes.length > MOST_NAMED ? ` and ${classes.length - MOST_NAMED} more` : "";
  $("classes").textContent = `This model knows ${classes.slice(0, MOST_NAMED).join(", ")}${more}.`;
  $("drawing").hidden = input.fit !== "glyph";
}

function picture(file, region) {
  const image = html("img", { src: URL.createObjectURL(file), alt: "" });
  const frame = html("div", { class: "picture" }, image);
  image.onload = image.onerror = ({ type }) => {
    URL.revokeObjectURL(image.src);
    if (type === "error") return frame.replaceChildren(html("p", { class: "hint" }, "No preview"));
    if (!region) return;
    const { naturalWidth: width, naturalHeight: height } = image; // Upright, as the region is.
    const style = {
      left: length(region.x / width),
      top: length(region.y / height),
      width: length(region.width / width),
      height: length(region.height / height),
    };
    frame.append(
      html("div", { class: "region", role: "img", "aria-label": "The region that decided", style }),
    );
  };
  return frame;
}

function inWords({ unknown, label, closest, score, threshold, top }) {
  const end = Math.max(score * 1.1, threshold * 2, 1e-9);
  return [
    html("h2", {}, unknown ? "Unknown" : label),
    html("p", {}, unknown ? `Closest to ${closest}, but not close enough.` : "Recognised."),
    html(
      "div",
      { class: "gauge" },
      html("i", { style: { width: length(score / end) } }),
      html("b", { style: { left: length(threshold / end) } }),
    ),
    html(
      "p",
      { class: "hint" },
      `Score ${number(score)} is ${unknown ? "not " : ""}above the threshold ${number(threshold)}.`,
    ),
    html(
      "ol",
      { class: "top" },
      top.map((other) =>
        html("li", {}, html("span", {}, other.label), html("span", {}, percent(other.probability))),
      ),
    ),
  ];
}

async function card(file, name) {
  let verdict, words;
  try {
    verdict = await call("classify", { body: file });
    words = inWords(verdict);
  } catch (error) {
    if (error.status === 401) throw error;
    words = [html("h2", { class: "problem" }, "No verdict"), html("p", {}, error.message)];
  }
  return html(
    "article",
    { class: `card verdict${verdict?.unknown ? " rejected" : ""}` },
    html("div", {}, picture(file, verdict?.region), html("p", { class: "hint name" }, name)),
    html("div", {}, words),
  );
}

function add(node) {
  $("verdicts").prepend(node);
  $("verdicts").children[MOST_CARDS]?.remove();
  return node;
}

const classify = reporting(async (files) => {
  for (const file of files) add(await card(file, file.name));
});

for (const input of [$("files"), $("camera")]) {
  input.onchange = () => {
    classify([...input.files]);
    input.value = "";
  };
}

const visible = () => !$("drop").closest("section").hidden;
addEventListener("paste", (event) => visible() && classify([...event.clipboardData.files]));
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!visible()) return;
    event.preventDefault();
    $("drop").classList.toggle("over", type === "dragover");
    if (type === "drop") classify([...event.dataTransfer.files]);
  });
}

let strokes = 0;
const clearPad = drawingPad(
  $("pad"),
  reporting(async (drawing) => {
    const stroke = ++strokes;
    const node = await card(drawing, "Your drawing");
    if (stroke !== strokes) return;
    drawingCard?.remove();
    drawingCard = add(node);
  }),
);
$("clear").onclick = () => {
  clearPad();
  drawingCard = null;
};
