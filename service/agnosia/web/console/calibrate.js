import { call } from "./api.js";
import {
  $,
  enable,
  html,
  isEnabled,
  keyedChildren,
  number,
  once,
  percent,
  report,
  reporting,
  say,
  tile,
} from "./dom.js";
import { checkUsable, scored, showSampleSets, upload } from "./samples.js";
import { drawTradeOff } from "./trade-off.js";

const KINDS = ["max_false_reject", "max_false_accept", "threshold"];
const [LEAST_PERCENT, MOST_PERCENT] = [0.1, 50]; // The slider's ends. It moves by ratios.
let model, active, samples, tradeOff, outcome;
let [loads, previews, following] = [0, 0, false];

/**
 * What the user has chosen and not yet applied: `target`, `sampleSet` and a running `job`.
 * It lasts as long as the tab. Whatever it lacks follows the active revision.
 */
const draft = {
  key: () => `agnosia draft ${model.model} ${model.model_version}`,
  get: () => JSON.parse(sessionStorage.getItem(draft.key())) ?? {},
  set: (part) => sessionStorage.setItem(draft.key(), JSON.stringify({ ...draft.get(), ...part })),
};

const byHand = () => $("kind").value === "threshold";

export function open(served) {
  model = served;
  return load();
}

async function load() {
  const turn = ++loads;
  enable($("apply"), false);
  previews++;
  const [revisions, sets] = await Promise.all([call("admin/calibrations"), call("admin/samples")]);
  const inForce = revisions.find((revision) => revision.active);
  const { sampleSet, job } = draft.get();
  const chosen =
    sets.find(({ id }) => id === sampleSet) ?? (await call(`admin/samples/${inForce.sample_set}`));
  const scores = await call(`admin/samples/${chosen.id}/scores`);
  if (turn !== loads) return;
  [active, samples, tradeOff] = [inForce, chosen, scores];
  showHistory(revisions);
  showSampleSets(sets.some(({ id }) => id === chosen.id) ? sets : [...sets, chosen], chosen);
  const { kind, amount } = draft.get().target ?? targetOf(active);
  $("kind").value = kind;
  if ($("amount").value !== amount) $("amount").value = amount;
  const running = !sampleSet && sets.find(({ status }) => status === "running");
  if (job || running) follow(job ?? { id: running.id, kinds: [] }).catch(report);
  moveSlider();
  await preview();
}

function targetOf(revision) {
  const kind = KINDS.find((one) => revision[one] != null);
  const amount = kind === "threshold" ? revision[kind] : +(100 * revision[kind]).toPrecision(6);
  return { kind, amount: String(amount) };
}

/** Take up a job's samples when they are scored. Until then, nothing can be applied. */
async function follow(job) {
  if (following) return;
  following = true;
  draft.set({ job });
  enable($("upload"), false);
  try {
    const set = await scored(job);
    checkUsable(set, job);
    draft.set({ sampleSet: set.id });
  } finally {
    following = false;
    draft.set({ job: null });
    enable($("upload"), true);
    await load();
  }
}

function showHistory(revisions) {
  const create = ({ id, threshold, promise, created_at, source, sample_set }) => {
    const activate = once(async () => {
      if (id === active.id) return;
      await call(`admin/calibrations/${id}/activate`, { json: {} });
      draft.set({ target: null });
      await load();
    });
    const origin = `${new Date(created_at).toLocaleString()}, from the ${source}, on set ${sample_set}`;
    return html(
      "li",
      {},
      html(
        "div",
        {},
        html("b", {}, `Revision ${id}: threshold ${number(threshold)}`),
        html("p", { class: "hint" }, `${origin}. ${promise}`),
      ),
      html("button", { click: activate, "data-once": "" }),
    );
  };
  const update = ({ lastChild: button }, { id }) => {
    say(button, id === active.id ? "Active" : id < active.id ? "Roll back" : "Roll forward");
    button.classList.toggle("active", id === active.id);
    enable(button, id !== active.id);
  };
  keyedChildren($("history"), revisions, { key: ({ id }) => id, create, update });
}

function wish() {
  const amount = $("amount").valueAsNumber;
  if (byHand() && !(amount >= 0 && amount <= 1e30))
    throw new Error(`Enter a score between 0 and ${number(tradeOff.edges.at(-1))}.`);
  if (!byHand() && !(amount >= 1e-6 && amount < 100))
    throw new Error("Enter a percentage above 0 and below 100.");
  return { [$("kind").value]: amount / (byHand() ? 1 : 100), sample_set: samples.id };
}

async function preview() {
  const turn = ++previews;
  enable($("apply"), false);
  say($("applied"), "");
  let answer;
  try {
    answer = await call("admin/calibrations", { json: { ...wish(), dry_run: true } });
  } catch (error) {
    if (error.status === 401) throw error;
    if (error.status === 0) $("offline").hidden = false; // The view then opens again by itself.
    answer = error;
  }
  if (turn !== previews) return;
  outcome = answer instanceof Error ? null : answer;
  if (outcome) showOutcome();
  else $("preview").replaceChildren(html("p", { class: "problem" }, answer.message));
  drawTradeOff(tradeOff, samples, outcome);
}

function showOutcome() {
  const figure = (key, format, caption) =>
    tile(
      format(outcome[key]),
      `${caption}\n${outcome[key] == null ? "no samples" : `now ${format(outcome.before[key])}`}`,
    );
  const figures = [
    figure("threshold", number, "threshold"),
    figure("false_reject_rate", percent, "known rejected"),
    figure("false_accept_rate", percent, "unknown accepted"),
  ];
  $("preview").replaceChildren(
    html("div", { class: "tiles" }, figures),
    html("p", {}, `Promise: ${outcome.promise}`),
  );
  const isActive = [...KINDS, "sample_set"].every((key) => outcome[key] === active[key]);
  enable($("apply"), !isActive && !following);
  const notYet = following ? "Wait for the new samples." : "Not applied yet.";
  say($("applied"), isActive ? `Revision ${active.id} is active.` : notYet);
}

function moveSlider() {
  const amount = $("amount").valueAsNumber;
  const share = byHand()
    ? amount / tradeOff.edges.at(-1)
    : Math.log(amount / LEAST_PERCENT) / Math.log(MOST_PERCENT / LEAST_PERCENT);
  $("slider").value = 100 * share;
  $("slider").ariaValueText = $("amount").value;
}

function followTarget() {
  draft.set({ target: { kind: $("kind").value, amount: $("amount").value } });
  return preview();
}

$("amount").oninput = reporting(() => {
  moveSlider();
  return followTarget();
});
$("slider").oninput = reporting(() => {
  const share = $("slider").value / 100;
  const amount = byHand()
    ? Math.max(share, 0.005) * tradeOff.edges.at(-1)
    : LEAST_PERCENT * (MOST_PERCENT / LEAST_PERCENT) ** share;
  $("slider").ariaValueText = $("amount").value = +amount.toPrecision(byHand() ? 3 : 2);
  return followTarget();
});
$("kind").onchange = reporting(() => {
  $("amount").value = byHand() ? +(outcome ?? active).threshold.toPrecision(4) : 5;
  moveSlider();
  return followTarget();
});
$("target").onsubmit = once(async () => {
  if (!isEnabled($("apply"))) return;
  await call("admin/calibrations", { json: wish() });
  draft.set({ target: null, sampleSet: null });
  await load();
});
$("sample-sets").onchange = reporting(() => {
  draft.set({ sampleSet: Number($("sample-sets").value) });
  return load();
});
$("samples").onsubmit = reporting(async () => {
  if (following) return;
  following = true;
  enable($("upload"), false);
  try {
    await preview();
    draft.set({ job: await upload(samples.id) });
  } catch (error) {
    report(error);
  }
  following = false;
  enable($("upload"), true);
  await load();
});
