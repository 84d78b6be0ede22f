import { call, chosenModel, token } from "./api.js";
import * as calibrate from "./calibrate.js";
import { $, count, html, reporting } from "./dom.js";
import * as review from "./review.js";
import * as trying from "./try.js";
import * as watch from "./watch.js";

const views = { try: trying, calibrate, watch, review };
const sections = document.querySelectorAll("[data-view]");
const current = () =>
  Object.hasOwn(views, location.hash.slice(1)) ? location.hash.slice(1) : "try";

function reveal(name) {
  for (const section of sections) section.hidden = section.dataset.view !== name;
}

function offerModels(models) {
  const names = models.map(({ model }) => model);
  $("models").replaceChildren(...names.map((name) => html("option", { value: name }, name)));
  $("models").value = chosenModel ?? names[0];
  $("models").hidden = names.length === 1 && $("models").value === names[0];
}

// The page loads again, so that no view keeps anything of the other model.
$("models").onchange = () => {
  location.search = new URLSearchParams({ model: $("models").value });
};

const show = reporting(async () => {
  const name = current();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  reveal(null);
  $("sign-in").hidden = true;
  offerModels(await call("models"));
  const model = await call("model");
  $("model").textContent = `${model.model} · ${count(model.classes.length, "class", "classes")}`;
  await views[name].open(model);
  if (name === current()) reveal(name);
});

document.addEventListener("problem", ({ detail: error }) => {
  let message = error.message;
  if (error.status === 401) {
    const needed = error.path.startsWith("admin") ? "admin token" : "API key";
    message = token.get() && `That is not the ${needed}.`;
    if (needed === "API key") token.forget(); // An API key still serves the other views.
    reveal(null);
    $("token-name").textContent = needed[0].toUpperCase() + needed.slice(1);
    $("sign-in").hidden = false;
    $("token").focus();
  }
  $("problem").textContent = message;
  $("problem").hidden = !message;
});

$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set($("token").value.trim());
  $("token").value = "";
  show();
});
addEventListener("hashchange", show);
show();
