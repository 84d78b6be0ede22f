// The Calibrate view's sample sets: listing them, uploading one, and following its scoring.

import { call } from "./api.js";
import { $, count, html, keyedChildren, say } from "./dom.js";

const KINDS = ["known", "unknown"];
const POLL_MS = 400;

export function showSampleSets(sets, chosen) {
  keyedChildren(
    $("sample-sets"),
    sets.filter(({ status }) => status === "done"),
    {
      key: ({ id }) => id,
      create: ({ id, known_samples, unknown_samples }) =>
        html(
          "option",
          { value: id },
          `Set ${id}: ${known_samples} known, ${unknown_samples} unknown`,
        ),
    },
  );
  $("sample-sets").value = chosen.id;
  say(
    $("sample-set"),
    `The charts show ${chosen.known_samples.toLocaleString("en")} known and ${count(chosen.unknown_samples, "unknown image")}.`,
  );
  $("left-out").replaceChildren(...notesOn(chosen).map((note) => html("li", {}, note)));
}

function notesOn({ left_out, kept }) {
  const reasons = [
    [left_out.seen_in_training, "that training saw"],
    [left_out.duplicates, "that repeat others"],
    [left_out.from_review, "from the review queue"],
  ];
  return [
    ...reasons.filter(([n]) => n).map(([n, why]) => `Left out ${n} ${why}.`),
    ...left_out.known_and_unknown.map((names) => `Left out, as both known and unknown: ${names}`),
    ...left_out.not_used.map((reason) => `Left out ${reason}`),
    ...left_out.unreadable,
    ...left_out.remarks,
    ...(kept ? [`The ${kept} samples are the earlier ones.`] : []),
  ];
}

function showProgress(stage = "", share = 0) {
  $("stage").textContent = stage;
  Object.assign($("progress"), { value: share, hidden: !stage });
}

/** Send the chosen files, and resolve to the job. A kind without files stays as in set `base`. */
export async function upload(base) {
  const kinds = KINDS.filter((kind) => $(kind).files.length);
  if (!kinds.length) throw new Error("Choose known or unknown samples first.");
  const form = new FormData();
  for (const kind of kinds)
    for (const file of $(kind).files) form.append(kind, file, file.webkitRelativePath || file.name);
  form.append("sample_set", base);
  try {
    const progress = (share) => showProgress("Uploading", share);
    const { id } = await call("admin/samples", { body: form, progress });
    for (const kind of kinds) $(kind).value = "";
    return { id, kinds };
  } finally {
    showProgress();
  }
}

/** Resolve to a job's sample set once it has ended, however long the server is away meanwhile. */
export async function scored({ id }) {
  try {
    for (;;) {
      const set = await call(`admin/samples/${id}`).catch((error) => {
        if (error.status >= 400 && error.status < 500) throw error;
      });
      if (set && set.status !== "running") return set;
      if (set) showProgress(`Scored ${set.scored} of ${set.total}`, set.scored / (set.total || 1));
      else showProgress("Waiting for the server", $("progress").value);
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  } finally {
    showProgress();
  }
}

/** Throw unless the set has samples of each kind that the job was given. */
export function checkUsable(set, { kinds }) {
  const lacking = kinds.find((kind) => !set[`${kind}_samples`]);
  if (!set.error && !lacking) return;
  const why =
    set.error ?? [`None of the ${lacking} samples can be used.`, ...notesOn(set)].join("\n");
  throw new Error(["The earlier samples stay.", ...why.split("\n").slice(0, 6)].join("\n"));
}
