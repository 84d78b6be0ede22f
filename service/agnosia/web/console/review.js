// The Review view. One pile is open at a time, and every control acts on its ticked images.

import { call } from "./api.js";
import {
  $,
  count,
  enable,
  html,
  isEnabled,
  keyedChildren,
  once,
  report,
  reporting,
  say,
} from "./dom.js";
import { BACKGROUND, isWaiting, Piles, WAITING } from "./piles.js";
import { showPicture, thumbnails } from "./thumbnails.js";

const ON_A_MAC = navigator.platform.startsWith("Mac"); // There, Option alone types letters.
const MODIFIER = ON_A_MAC ? "Control+Option" : "Alt";
const LIST_MARGIN = 40; // Pixels of the list that stay visible before the open pile.
const NONE_WAITING = "No image is waiting. Rejected and borderline images appear here.";

const piles = new Piles();
const grid = thumbnails(piles, draw);
const undoable = []; // Each has `images`, and the decisions `from` and `to` which they went.
let [classes, keep, changes] = [[], 0, 0];
let exportOutdated = false; // An exported image has since been deleted or put back.

export async function open(model) {
  classes = model.classes;
  grid.useModel(model);
  await refresh();
}

async function refresh() {
  const before = changes;
  const review = await call("admin/review");
  if (changes !== before) return refresh(); // The listing may be from before that change.
  keep = review.keep;
  if (review.regrouping && !piles.all.length) {
    draw();
    say($("sorted"), `Grouping for the new model: ${count(review.regrouping, "image")} to go.`);
    return void refresh().catch(report);
  }
  piles.update(review);
  say($("sorted"), NONE_WAITING);
  draw();
}

const size = (some) => some.reduce((sum, { images }) => sum + images.length, 0);
const unexported = ({ images }) => images.filter(({ exported }) => !exported).length;

function title(pile) {
  const images = count(pile.images.length, "image");
  if (!isWaiting(pile)) return `${pile.decision.label ?? "Background"}: ${images}`;
  return pile.unlike ? `${images} like no other` : images;
}

function detail(pile) {
  if (!isWaiting(pile)) return unexported(pile) ? `${unexported(pile)} not exported` : "Exported";
  const byClass = Map.groupBy(pile.images, ({ closest }) => closest);
  const [[commonest]] = [...byClass].sort((a, b) => b[1].length - a[1].length);
  return pile.name ? `Typed: ${pile.name}` : `Near ${commonest}`;
}

function draw() {
  const { open, waiting, labelled } = piles;
  const focused = document.activeElement;
  const due = exportOutdated || labelled.some(unexported);
  say(
    $("queue"),
    `${count(size(waiting), "image")} waiting (the newest ${keep} are kept). ` +
      `${count(size(labelled), "image")} labelled.${due ? " There are changes to export." : ""}`,
  );
  $("export").classList.toggle("primary", due);
  enable($("undo"), undoable.length > 0);
  const names = new Set([...classes, ...labelled.flatMap(({ decision }) => decision.label ?? [])]);
  const option = (value) => html("option", { value });
  keyedChildren($("names"), [...names], { key: (name) => name, create: option });
  drawList($("groups"), waiting);
  drawList($("labelled"), labelled);
  [$("pile").hidden, $("sorted").hidden] = [!open, !!open];
  if (open) {
    const ticked = piles.ticked.length;
    say(
      $("pile-title"),
      `${title(open)}, ${ticked === open.images.length ? "all" : ticked} ticked`,
    );
    if ($("name").value !== open.name) $("name").value = open.name;
    $("split").hidden = !isWaiting(open);
    $("put-back").hidden = isWaiting(open);
    $("background").hidden = open.decision === BACKGROUND;
  }
  grid.draw();
  if (focused !== document.body && !focused.checkVisibility()) focusOnWork();
}

function drawList(list, listed) {
  const create = (pile) =>
    html(
      "li",
      {},
      html(
        "button",
        { type: "button", click: () => show(pile) },
        html("img", { alt: "" }),
        html("span", {}, html("b"), html("span", { class: "hint" })),
      ),
      html(
        "button",
        {
          type: "button",
          class: "merge",
          "data-once": "",
          title: "Merge into the open group",
          click: () => merge(pile),
        },
        "Merge",
      ),
    );
  const update = (item, pile) => {
    item.firstChild.ariaCurrent = pile === piles.open ? "true" : null;
    showPicture(item.querySelector("img"), pile.images[0]);
    say(item.querySelector("b"), title(pile));
    say(item.querySelector(".hint"), detail(pile));
    item.lastChild.hidden = !canMerge(pile);
  };
  keyedChildren(list, listed, { key: ({ key }) => key, create, update });
  list.hidden = list.previousElementSibling.hidden = !listed.length;
}

const focusOnWork = () => $(piles.open ? "name" : "sorted").focus({ preventScroll: true });

/** Draw, and bring the start of the open pile on screen, so that a name is never typed blind. */
function drawFromTop(news = "") {
  draw();
  say($(piles.open ? "news" : "sorted"), piles.open ? news : `${news} ${NONE_WAITING}`);
  if ($("pile").getBoundingClientRect().top < 0) $("pile").scrollIntoView();
  const listed = $("piles").querySelector("[aria-current]");
  $("piles").scrollTo(listed?.offsetLeft - LIST_MARGIN, listed?.offsetTop - 4 * LIST_MARGIN);
}

function show(pile) {
  if (!pile) return;
  piles.open = pile;
  drawFromTop();
  if (matchMedia("(pointer: fine)").matches) focusOnWork(); // A phone's keyboard would cover it.
}

const canMerge = (pile) =>
  pile && piles.open && pile !== piles.open && isWaiting(pile) && isWaiting(piles.open);

function merge(pile) {
  if (!canMerge(pile)) return;
  piles.mergeIntoOpen(pile);
  drawFromTop("Merged two groups.");
}

async function split() {
  const [pile, ticked] = [piles.open, piles.ticked];
  let parts = [ticked, pile.images.filter((image) => !ticked.includes(image))];
  if (parts.some((part) => !part.length)) {
    const images = pile.images.map(({ id }) => id);
    const groups = await call("admin/review/split", { json: { images } });
    parts = groups.map((group) => group.images);
  }
  if (parts.length < 2) throw new Error("One image cannot be split.");
  piles.split(pile, parts);
  drawFromTop(`Split into ${parts.length} groups. This is the first.`);
}

/** Send a change, which the server refuses if the images no longer stand at `from`. */
async function send(route, images, from, to = {}) {
  changes++;
  try {
    const json = { images: images.map(({ id }) => id), expect: from, ...to };
    const changed = await call(`admin/review/${route}`, { json });
    const [ids, present] = [new Set(json.images), piles.labelled.flatMap((pile) => pile.images)];
    exportOutdated ||= present.some(({ id, exported }) => exported && ids.has(id));
    return changed;
  } catch (error) {
    if (error.status === 409) await refresh();
    throw error;
  } finally {
    changes++;
  }
}

/** Give the ticked images a decision, or without one delete them. */
async function decide(to, done) {
  const [pile, images] = [piles.open, piles.ticked];
  if (!images.length) throw new Error("Tick at least one image.");
  if (!to && !confirm(`Delete ${count(images.length, "image")} for good?`)) return;
  const { images: changed, spelled } = await send(
    to ? "label" : "delete",
    images,
    pile.decision,
    to,
  );
  if (spelled) to = { label: spelled };
  if (to) undoable.push({ images, from: pile.decision, to });
  piles.move(images, to);
  pile.name = "";
  if (!pile.unlike && isWaiting(pile)) piles.tick(pile.images, true);
  const gone = images.length - changed;
  drawFromTop(done(count(changed, "image"), to) + (gone ? ` ${gone} had left the queue.` : ""));
  if (gone) await refresh();
}

async function undo() {
  if (!isEnabled($("undo"))) return;
  const { images, from, to } = undoable.at(-1);
  const changed = await send("label", images, to, from).catch((error) => {
    if (error.status === 409) undoable.pop();
    throw error;
  });
  undoable.pop();
  piles.open = piles.move(images, from);
  drawFromTop(`Undone for ${count(changed.images, "image")}.`);
  if (changed.images < images.length) await refresh();
}

function tickWhere(wanted) {
  const { images } = piles.open;
  const ticked = images.filter(wanted);
  piles.tick(images, false);
  piles.tick(ticked, true);
  draw();
}

$("name").oninput = () => (piles.open.name = $("name").value);
$("pile").onsubmit = once(() =>
  decide({ label: $("name").value }, (images, { label }) => `Labelled ${images} as ${label}.`),
);
$("background").onclick = once(() =>
  decide(BACKGROUND, (images) => `Marked ${images} as background.`),
);
$("put-back").onclick = once(() => decide(WAITING, (images) => `Put back ${images}.`));
$("delete").onclick = once(() => decide(undefined, (images) => `Deleted ${images}.`));
$("split").onclick = once(split);
$("undo").onclick = once(undo);
$("invert").onclick = () => tickWhere(({ id }) => piles.unticked.has(id));
$("tick-all").onclick = () => {
  const some = piles.ticked.length < piles.open.images.length;
  tickWhere(() => some);
};
$("refresh").onclick = reporting(refresh);
$("export").onclick = once(async () => {
  const href = URL.createObjectURL(await call("admin/review/export", { blob: true }));
  html("a", { href, download: "review.zip" }).click();
  exportOutdated = false;
  await refresh();
});

const shortcuts = {
  KeyJ: () => show(piles.neighbour(1)),
  KeyK: () => show(piles.neighbour(-1)),
  KeyM: () => merge(piles.neighbour(1)),
  KeyV: () => piles.open && grid.enlarge(),
};
for (const button of document.querySelectorAll("[data-key]")) {
  button.title = button.ariaKeyShortcuts = `${MODIFIER}+${button.dataset.key}`;
  shortcuts[`Key${button.dataset.key}`] = () => button.checkVisibility() && button.click();
}
$("modifier").textContent = MODIFIER;

// Shortcuts need the modifier, so that plain letters can always go to the name.
addEventListener("keydown", (event) => {
  if (!$("queue").checkVisibility() || $("large").open || event.metaKey) return;
  if (event.altKey && event.ctrlKey === ON_A_MAC && event.code in shortcuts) {
    event.preventDefault();
    if (!event.repeat) shortcuts[event.code]();
  } else if (/^\S$/u.test(event.key) && !event.ctrlKey && !event.altKey && piles.open) {
    if (!event.target.matches("select, #name")) focusOnWork();
  }
});
