import { call } from "./api.js";
import { bars, chart, clear, linear, logarithmic, squareRoot } from "./charts.js";
import { $, count, html, number, percent, reporting, tile } from "./dom.js";

const KINDS = ["max_false_reject", "max_false_accept", "threshold"];
const [LEAST_PERCENT, MOST_PERCENT] = [0.1, 50]; // The slider's ends. It moves by ratios.
let samples, tradeOff, outcome;
let previews = 0;

const byHand = () => $("kind").value === "threshold";

export async function open() {
  const active = await showHistory();
  $("applied").textContent = "";
  $("kind").value = KINDS.find((kind) => active[kind] != null);
  const amount = active[$("kind").value];
  $("amount").value = byHand() ? amount : +(100 * amount).toPrecision(6);
  await useSamples(await call(`admin/samples/${active.sample_set}`));
}

async function showHistory() {
  const revisions = await call("admin/calibrations");
  const active = revisions.find((revision) => revision.active);
  const entry = ({ id, threshold, promise, created_at, source }) => {
    const activate = reporting(async () => {
      await call(`admin/calibrations/${id}/activate`, { json: {} });
      await open();
      $("history").querySelector(".active").focus();
    });
    const origin = `${new Date(created_at).toLocaleString()}, from the ${source}`;
    return html(
      "li",
      {},
      html(
        "div",
        {},
        html("b", {}, `Revision ${id}: threshold ${number(threshold)}`),
        html("p", { class: "hint" }, `${origin}. ${promise}`),
      ),
      id === active.id
        ? html("b", { class: "active", tabindex: -1 }, "Active")
        : html("button", { click: activate }, id < active.id ? "Roll back" : "Roll forward"),
    );
  };
  $("history").replaceChildren(...revisions.map(entry));
  return active;
}

async function useSamples(chosen) {
  tradeOff = await call(`admin/samples/${chosen.id}/scores`);
  samples = chosen;
  const { unreadable, seen_in_training, duplicates, from_review } = samples.left_out;
  const { remarks, not_used, known_and_unknown } = samples.left_out;
  const reasons = [
    [seen_in_training, "that training saw"],
    [duplicates, "that repeat others"],
    [from_review, "from the review queue"],
  ];
  const notes = [
    ...reasons.filter(([n]) => n).map(([n, why]) => `Left out ${n} ${why}.`),
    ...known_and_unknown.map((names) => `Left out, as both known and unknown: ${names}`),
    ...not_used.map((reason) => `Left out ${reason}`),
    ...unreadable,
    ...remarks,
    ...(samples.kept ? [`The ${samples.kept} samples are the earlier ones.`] : []),
  ];
  $("left-out").replaceChildren(...notes.map((note) => html("li", {}, note)));
  $("sample-set").textContent =
    `The charts show ${samples.known_samples.toLocaleString("en")} known and ${count(samples.unknown_samples, "unknown image")}.`;
  await followAmount();
}

function wish() {
  return {
    [$("kind").value]: $("amount").valueAsNumber / (byHand() ? 1 : 100),
    sample_set: samples.id,
  };
}

async function preview() {
  const turn = ++previews;
  $("apply").disabled = true;
  const answer = $("amount").value
    ? await call("admin/calibrations", { json: { ...wish(), dry_run: true } }).catch(
        (error) => error,
      )
    : new Error("Enter a number.");
  if (turn !== previews) return;
  if (answer.status === 401) throw answer;
  outcome = answer instanceof Error ? null : answer;
  $("apply").disabled = !outcome;
  if (outcome) {
    const figure = (key, format, caption) =>
      tile(
        format(outcome[key]),
        outcome[key] == null
          ? `${caption}\nno samples`
          : `${caption}\nnow ${format(outcome.before[key])}`,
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
  } else {
    $("preview").replaceChildren(html("p", { class: "problem" }, answer.message));
  }
  drawCharts();
}

function drawCharts() {
  const { edges, known, unknown, separation, labelled } = tradeOff;
  chart($("histogram"), {
    title: "Histograms of the known and unknown samples' scores",
    xTitle: "Score",
    x: linear(0, edges.at(-1)),
    y: squareRoot(Math.max(...known, ...unknown), percent),
    marks: ({ steps, upright }) => [
      samples.known_samples > 0 && steps(bars(edges, known), "known"),
      samples.unknown_samples > 0 && steps(bars(edges, unknown), "unknown"),
      outcome && upright(outcome.threshold),
    ],
  });
  if (!separation) {
    $("oscr-note").textContent = "Upload both known and unknown samples to see this curve.";
    return clear($("oscr"));
  }
  const { fpr, ccr } = separation.oscr;
  const heights = labelled
    ? "accepted and named correctly"
    : "accepted (they came without classes)";
  $("oscr-note").textContent =
    `Known images ${heights}. The dot is the target. AUROC ${separation.auroc.toFixed(3)}.`;
  const chosen =
    outcome && ccr[fpr.findLastIndex((rate) => rate <= outcome.false_accept_rate + 1e-9)];
  chart($("oscr"), {
    title: "The OSCR curve",
    xTitle: "Unknown images accepted",
    x: logarithmic(1 / samples.unknown_samples, percent),
    y: linear(Math.min(ccr[0], 0.9), 1, percent),
    marks: ({ steps, dot }) => [
      steps(
        fpr.map((rate, index) => [rate, ccr[index]]),
        "known curve",
      ),
      outcome && dot(outcome.false_accept_rate, chosen, "chosen"),
    ],
  });
}

function followAmount() {
  const amount = $("amount").valueAsNumber;
  const share = byHand()
    ? amount / tradeOff.edges.at(-1)
    : Math.log(amount / LEAST_PERCENT) / Math.log(MOST_PERCENT / LEAST_PERCENT);
  $("slider").value = 100 * share;
  return preview();
}

function followSlider() {
  const share = $("slider").value / 100;
  const amount = byHand()
    ? share * tradeOff.edges.at(-1)
    : LEAST_PERCENT * (MOST_PERCENT / LEAST_PERCENT) ** share;
  $("amount").value = +amount.toPrecision(byHand() ? 3 : 2);
  $("slider").ariaValueText = $("amount").value;
  return preview();
}

async function scoreUpload() {
  const form = new FormData();
  for (const kind of ["known", "unknown"])
    for (const file of $(kind).files)
      form.append(kind, file, file.webkitRelativePath || file.name);
  if (form.keys().next().done) throw new Error("Choose known or unknown samples first.");
  form.append("sample_set", samples.id); // A kind that is not uploaded stays as the charts show it.
  const report = (stage, share) => {
    $("stage").textContent = stage;
    $("progress").value = share;
  };
  let job = await call("admin/samples", {
    body: form,
    progress: (share) => report("Uploading", share),
  });
  while (job.status === "running") {
    report(`Scored ${job.scored} of ${job.total}`, job.scored / (job.total || 1));
    await new Promise((resolve) => setTimeout(resolve, 300));
    job = await call(`admin/samples/${job.id}`);
  }
  if (job.error) throw new Error(job.error);
  await useSamples(job);
  $("samples").reset();
}

$("amount").oninput = reporting(followAmount);
$("slider").oninput = reporting(followSlider);
$("kind").onchange = reporting(() => {
  $("amount").value = byHand() ? +(outcome?.threshold ?? 0).toPrecision(4) : 5;
  return followAmount();
});
$("target").onsubmit = reporting(async () => {
  const revision = await call("admin/calibrations", { json: wish() });
  await Promise.all([showHistory(), preview()]);
  $("applied").textContent = `Revision ${revision.id} is active.`;
});
$("samples").onsubmit = reporting(async () => {
  [$("upload").disabled, $("progress").hidden] = [true, false];
  try {
    await scoreUpload();
  } finally {
    [$("upload").disabled, $("progress").hidden, $("stage").textContent] = [false, true, ""];
  }
});
