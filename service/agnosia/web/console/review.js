import { call } from "./api.js";
import { $, count, html, number, reporting } from "./dom.js";

const pictures = new Map(); // From an image's id to its object URL.
let classes = [];

// An <img> cannot send the token, so each is fetched when it nears the screen.
const nearing = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearing.unobserve(target);
      const id = Number(target.dataset.id);
      if (!pictures.has(id))
        pictures.set(
          id,
          call(`admin/review/images/${id}`, { blob: true }).then(URL.createObjectURL),
        );
      pictures.get(id).then(
        (url) => (target.src = url),
        () => pictures.delete(id),
      );
    }
  },
  { rootMargin: "400px" },
);

export function open(model) {
  classes = model.classes;
  return refresh();
}

async function refresh(news = "") {
  const { keep, groups, labelled } = await call("admin/review");
  const total = (some) => some.reduce((sum, group) => sum + group.images.length, 0);
  $("queue").textContent =
    `${news} ${count(total(groups), "image")} waiting, of at most ${keep}. ${count(total(labelled), "image")} labelled.`;
  const names = new Set([...classes, ...labelled.flatMap(({ label }) => label ?? [])]);
  $("names").replaceChildren(...[...names].map((value) => html("option", { value })));
  $("export").disabled = !labelled.length;
  nearing.disconnect();
  const cards = groups.filter(({ images }) => images.length > 1).map(card);
  const singles = groups.flatMap(({ images }) => (images.length > 1 ? [] : images));
  $("groups").replaceChildren(
    ...cards,
    ...(singles.length ? [card({ images: singles, unlike: true })] : []),
  );
  $("labelled").replaceChildren(...labelled.map(card));
}

function thumbnail({ id, unknown, closest, score }, checked) {
  const words = `${unknown ? "Rejected" : "Borderline"}, closest to ${closest}, score ${number(score)}`;
  const image = html("img", { alt: words, "data-id": id });
  nearing.observe(image);
  return html(
    "label",
    { title: words },
    image,
    html("input", { type: "checkbox", value: id, checked }),
    unknown ? `near ${closest}` : `barely ${closest}`,
  );
}

function card({ images, label, unlike }) {
  const decided = label !== undefined;
  const boxes = () => [...form.querySelectorAll("[type=checkbox]")];
  const act = (route, done, change = () => ({})) =>
    reporting(async () => {
      const chosen = boxes()
        .filter((box) => box.checked)
        .map((box) => Number(box.value));
      if (!chosen.length) throw new Error("Tick at least one image.");
      if (route === "delete" && !confirm(`Delete ${count(chosen.length, "image")} for good?`))
        return;
      const changed = await call(`admin/review/${route}`, {
        json: { images: chosen, ...change() },
      });
      const place = [...form.parentNode.children].indexOf(form);
      await refresh(`${done} ${count(changed.images, "image")}.`);
      const next = decided ? null : $("groups").children[place]?.querySelector("[list]");
      (next ?? $("queue")).focus({ preventScroll: true });
    });
  const toggle = () => {
    const all = boxes().every((box) => box.checked);
    for (const box of boxes()) box.checked = !all;
  };
  const button = (click, words, kind = false) =>
    html("button", { type: "button", click, class: kind }, words);
  const name = html("input", {
    list: "names",
    required: "",
    placeholder: "A known or new class",
    "aria-label": "Class",
  });
  const size = count(images.length, "image");
  const heading = decided
    ? `${label === null ? "Background" : `Labelled ${label}`}: ${size}`
    : `${size} ${unlike ? "like no other" : "alike"}`;
  const form = html(
    "form",
    { class: "card group", submit: act("label", "Labelled", () => ({ label: name.value })) },
    html("h2", {}, heading),
    html(
      "div",
      { class: "thumbs" },
      images.map((image) => thumbnail(image, !unlike || images.length === 1)),
    ),
    html(
      "div",
      { class: "row" },
      name,
      html("button", { class: decided ? false : "primary" }, "Label"),
      label !== null &&
        button(
          act("label", "Labelled", () => ({ background: true })),
          "Background",
        ),
      decided && button(act("label", "Put back"), "Undo"),
      button(act("delete", "Deleted"), "Delete", "danger"),
      images.length > 1 && button(toggle, "Tick all or none"),
    ),
  );
  return form;
}

$("refresh").onclick = reporting(() => refresh());
$("export").onclick = reporting(async () => {
  const href = URL.createObjectURL(await call("admin/review/export", { blob: true }));
  html("a", { href, download: "review.zip" }).click();
});
