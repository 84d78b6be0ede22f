import { call, UNREACHABLE } from "./api.js";
import { $, count, html, length, number, percent, reporting, say } from "./dom.js";
import { drawingPad } from "./pad.js";

const MOST_CARDS = 200;
const MOST_NAMED = 20;
const waiting = []; // Files, each with the name to show.
let tally = null; // Of the files that were given since `waiting` was last empty.
let drawingCard = null;
let area = null; // The model's area of interest, as shares.

export function open({ classes, input, heat_map }) {
  const more = classes.length > MOST_NAMED ? ` and ${classes.length - MOST_NAMED} more` : "";
  $("classes").textContent = `This model knows ${classes.slice(0, MOST_NAMED).join(", ")}${more}.`;
  $("drawing").hidden = input.fit !== "glyph";
  $("heat-choice").hidden = !heat_map;
  area = input.area;
}

function box(kind, label, shares) {
  const [left, top, width, height] = shares.map(length);
  const style = { left, top, width, height };
  return html("div", { class: kind, role: "img", "aria-label": label, style });
}

function framedPicture({ picture, heat_picture, unknown, width, height, region }) {
  const shares = (r) => [r.x / width, r.y / height, r.width / width, r.height / height];
  const [left, top, right, bottom] = area ?? [];
  const boxed = region && (unknown || !heat_picture); // A good image's strangest place is no news.
  return html(
    "div",
    { class: "picture" },
    html("img", { src: picture, alt: "" }),
    unknown && heat_picture && html("img", { class: "heat", src: heat_picture, alt: "Heat map" }),
    area && box("area", "The area of interest", [left, top, right - left, bottom - top]),
    boxed && box("region", "The region that decided", shares(region)),
  );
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

/** Resolve to a card, and to whether the file is "recognised", "unknown" or "unreadable". */
async function judge(file, name) {
  let verdict, words;
  try {
    verdict = await call("classify/preview?heat_map=true", { body: file });
    words = inWords(verdict);
  } catch (error) {
    if (error.status === 401 || error.message === UNREACHABLE) throw error;
    words = [html("h2", { class: "problem" }, "No verdict"), html("p", {}, error.message)];
  }
  const card = html(
    "article",
    { class: `card verdict${verdict?.unknown ? " rejected" : ""}` },
    html("div", {}, verdict && framedPicture(verdict), html("p", { class: "hint name" }, name)),
    html("div", {}, words),
  );
  return { card, kind: !verdict ? "unreadable" : verdict.unknown ? "unknown" : "recognised" };
}

function add(card) {
  $("verdicts").prepend(card);
  const oldest = $("verdicts").children[MOST_CARDS];
  if (oldest) {
    oldest.remove();
    say(
      $("cut-short"),
      `Only the latest ${MOST_CARDS} cards are shown. For a list of all, use agnosia classify.`,
    );
  }
  return card;
}

function showTally() {
  const { recognised, unknown, unreadable, total } = tally;
  const done = recognised + unknown + unreadable;
  Object.assign($("classified"), { max: total, value: done });
  $("classifying").hidden = !waiting.length;
  const failed = unreadable ? `, ${unreadable} without a verdict` : "";
  $("tally").textContent =
    `${done} of ${count(total, "file")}: ${recognised} recognised, ${unknown} unknown${failed}.`;
}

async function classify(files) {
  if (!files.length) return;
  const running = tally !== null;
  tally ??= { recognised: 0, unknown: 0, unreadable: 0, total: 0 };
  tally.total += files.length;
  for (const file of files) waiting.push(file);
  showTally();
  if (running) return;
  try {
    while (waiting.length) {
      const { file, name } = waiting.shift();
      const { card, kind } = await judge(file, name);
      add(card);
      tally[kind]++;
      showTally();
    }
  } finally {
    waiting.length = 0;
    showTally();
    tally = null;
  }
}

const named = (files) => [...files].map((file) => ({ file, name: file.name }));
const classifyFiles = reporting((files) => classify(named(files)));

/** List the files in and below a dropped file or folder, without hidden ones. */
async function filesIn(entry) {
  const ask = (owner, method) => new Promise((resolve, reject) => owner[method](resolve, reject));
  if (entry.isFile) return [{ file: await ask(entry, "file"), name: entry.fullPath.slice(1) }];
  const [reader, inside] = [entry.createReader(), []];
  for (let some; (some = await ask(reader, "readEntries")).length;) inside.push(...some);
  const shown = inside.filter(({ name }) => !name.startsWith("."));
  shown.sort((a, b) => a.name.localeCompare(b.name));
  return (await Promise.all(shown.map(filesIn))).flat();
}

const classifyDropped = reporting(async ({ items, files }) => {
  const entries = [...items].flatMap((item) => item.webkitGetAsEntry() ?? []);
  if (!entries.some((entry) => entry.isDirectory)) return classify(named(files));
  const found = (await Promise.all(entries.map(filesIn))).flat();
  if (!found.length) throw new Error("That folder holds no files.");
  return classify(found);
});

for (const input of [$("files"), $("camera")]) {
  input.onchange = () => {
    classifyFiles(input.files);
    input.value = "";
  };
}
$("show-heat").onchange = () => $("verdicts").classList.toggle("no-heat", !$("show-heat").checked);
$("stop").onclick = () => {
  waiting.length = 0;
  $("files").focus();
};

const visible = () => !$("drop").closest("section").hidden;
addEventListener("paste", (event) => visible() && classifyFiles(event.clipboardData.files));
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!visible()) return;
    event.preventDefault();
    $("drop").classList.toggle("over", type === "dragover");
    if (type === "drop") classifyDropped(event.dataTransfer);
  });
}

let strokes = 0;
const clearPad = drawingPad(
  $("pad"),
  reporting(async (drawing) => {
    const stroke = ++strokes;
    const { card } = await judge(drawing, "Your drawing");
    if (stroke !== strokes) return;
    drawingCard?.remove();
    drawingCard = add(card);
  }),
);
$("clear").onclick = () => {
  clearPad();
  drawingCard = null;
};
