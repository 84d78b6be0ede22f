// The open pile's images: ticking them, moving among them by keyboard, and the large view.

import { call } from "./api.js";
import { $, html, keyedChildren, number, say } from "./dom.js";

const pictures = new Map(); // From an image's route to its object URL.

function fillIn(element) {
  const route = element.dataset.route;
  if (!pictures.has(route))
    pictures.set(route, call(route, { blob: true }).then(URL.createObjectURL));
  pictures.get(route).then(
    (url) => element.dataset.route === route && (element.src = url),
    () => pictures.delete(route),
  );
}

// An <img> cannot send the token, so each is fetched when it nears the screen.
const nearing = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearing.unobserve(target);
      fillIn(target);
    }
  },
  { rootMargin: "400px" },
);

/** Make an <img> show a kept image. If an earlier try failed, this tries again. */
export function showPicture(element, { id }, query = "") {
  const route = `admin/review/images/${id}${query}`;
  if (element.dataset.route !== route) element.removeAttribute("src");
  Object.assign(element.dataset, { id, route });
  if (!element.src) nearing.observe(element);
}

const inWords = ({ unknown, closest, score, threshold }) =>
  `${unknown ? "Rejected" : "Barely accepted"}, closest to ${closest}. ` +
  `Score ${number(score)}, threshold ${number(threshold)}.`;

/** Wire up the grid of `piles.open`. Returns functions that draw it and open the large view. */
export function thumbnails(piles, onTick) {
  let [cursor, anchor] = [null, null]; // The ids of the image in focus, and of the last one ticked.
  let heatQuery = ""; // It names the model's version, so that no earlier one's map is reused.
  const images = () => piles.open?.images ?? [];
  const placeOf = (id) => images().findIndex((image) => image.id === id);
  const place = () => Math.max(placeOf(cursor), 0);
  const box = () => $("thumbs").children[place()].querySelector("input");

  function toggle(id, asRange) {
    const [from, to] = [asRange ? placeOf(anchor) : -1, placeOf(id)];
    const ticked = from < 0 ? piles.unticked.has(id) : !piles.unticked.has(anchor);
    const range = from < 0 ? [to, to] : [Math.min(from, to), Math.max(from, to)];
    piles.tick(images().slice(range[0], range[1] + 1), ticked);
    cursor = anchor = id;
    onTick();
  }

  const create = (image) =>
    html(
      "div",
      { title: inWords(image) },
      html("img", { alt: "" }),
      html("input", {
        type: "checkbox",
        "aria-label": inWords(image),
        click: (event) => {
          toggle(image.id, event.shiftKey);
          event.target.focus(); // Safari would not, and typing must go on to reach the name.
        },
      }),
      html(
        "button",
        { type: "button", tabindex: -1, "aria-label": "Enlarge", click: () => enlarge(image.id) },
        "⤢",
      ),
    );

  function draw() {
    const inFocus = images()[place()];
    const update = ({ children: [picture, tick] }, image) => {
      showPicture(picture, image);
      tick.checked = !piles.unticked.has(image.id);
      tick.tabIndex = image === inFocus ? 0 : -1;
    };
    keyedChildren($("thumbs"), images(), { key: ({ id }) => id, create, update });
    if (!inFocus) return $("large").close();
    if (!$("large").open) return;
    say($("large-title"), `Image ${place() + 1} of ${images().length}`);
    say(
      $("large-words"),
      `${inWords(inFocus)} Sent ${new Date(inFocus.created_at).toLocaleString()}.`,
    );
    showPicture($("large-picture"), inFocus, $("large-heat").checked ? heatQuery : "");
    $("large-tick").checked = !piles.unticked.has(inFocus.id);
  }

  function step(steps) {
    cursor = images()[Math.min(Math.max(place() + steps, 0), images().length - 1)].id;
    draw();
    if (!$("large").open) box().focus();
  }

  function enlarge(id = cursor) {
    cursor = id;
    $("large").showModal();
    draw();
  }

  function useModel({ heat_map, model_version }) {
    $("large-heat-choice").hidden = !heat_map;
    heatQuery = heat_map ? `?heat_map=true&of=${model_version}` : "";
  }

  function onArrow(event) {
    const columns = $("large").open
      ? 1
      : getComputedStyle($("thumbs")).gridTemplateColumns.split(" ").length;
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
    if (!(event.key in steps) || event.altKey) return;
    event.preventDefault();
    step(steps[event.key]);
  }

  $("thumbs").onkeydown = $("large").onkeydown = onArrow;
  $("large-previous").onclick = () => step(-1);
  $("large-next").onclick = () => step(1);
  $("large-tick").onclick = () => toggle(images()[place()].id, false);
  $("large-heat").onchange = draw;
  $("large-close").onclick = () => $("large").close();
  $("large").onclose = () => piles.open && box().focus();
  return { draw, enlarge, useModel };
}
