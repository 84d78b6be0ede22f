import { ADMIN_TOKEN, API_KEY, call, chosenModel, secrets } from "./api.js";
import * as calibrate from "./calibrate.js";
import { $, count, html, report, reporting, say } from "./dom.js";
import * as review from "./review.js";
import * as trying from "./try.js";
import * as watch from "./watch.js";

const POLL_MS = 2000;
const ADMIN_VIEWS = ["calibrate", "review"];

// A view's `open(model)` runs on each visit, and again when the model or its threshold changes.
const views = { try: trying, calibrate, watch, review };
const sections = document.querySelectorAll("[data-view]");
const current = () =>
  Object.hasOwn(views, location.hash.slice(1)) ? location.hash.slice(1) : "try";

const neededSecret = () => (ADMIN_VIEWS.includes(current()) ? ADMIN_TOKEN : API_KEY);
let [model, revealed, missedAnswer] = [null, null, false];

function reveal(name) {
  revealed = name;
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

async function load() {
  const name = current();
  const [models, loaded] = await Promise.all([call("models"), call("model")]);
  offerModels(models);
  say($("model"), `${loaded.model} · ${count(loaded.classes.length, "class", "classes")}`);
  await views[name].open(loaded);
  model = loaded;
  if (name === current()) reveal(name);
}

const show = reporting(() => {
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${current()}` ? "page" : null;
  }
  reveal(null);
  $("sign-in").hidden = true;
  return load();
});

/** Follow the traffic, a reload, other admins' changes, and a server that comes back. */
async function poll() {
  const wasOffline = missedAnswer || !$("offline").hidden;
  if (document.hidden || !$("sign-in").hidden || !(revealed || wasOffline)) return;
  try {
    const stats = await call("stats");
    [$("offline").hidden, missedAnswer] = [true, false];
    if (wasOffline || stats.revision !== model.calibration.id) await load();
    else views[revealed]?.showStats?.(stats);
  } catch (error) {
    if (error.status === 0) $("offline").hidden = false;
    else report(error);
  }
}

function askForSecret() {
  const needed = neededSecret();
  reveal(null);
  $("token-name").textContent = needed[0].toUpperCase() + needed.slice(1);
  $("sign-in").hidden = false;
  $("token").focus();
}

document.addEventListener("problem", ({ detail: { message, status, wrong } }) => {
  missedAnswer ||= status === 0;
  if (status === 0 && !revealed) return ($("offline").hidden = false);
  if (status === 401) {
    message = wrong ? `That is not the ${wrong}.` : "";
    if (wrong) secrets.forget(wrong);
    askForSecret();
  }
  if (!message) return;
  $("problem").textContent = message;
  $("problem").hidden = false;
});

$("sign-in").addEventListener("submit", async (event) => {
  event.preventDefault();
  secrets.set(neededSecret(), $("token").value.trim());
  $("token").value = "";
  await show();
  if (revealed) document.querySelector(`[data-view=${revealed}] [data-start]`)?.focus();
});
addEventListener("hashchange", show);
show();
(async () => {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    await poll();
  }
})();
