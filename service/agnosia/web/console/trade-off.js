// The Calibrate view's two charts.

import { bars, chart, clear, linear, logarithmic, squareRoot } from "./charts.js";
import { $, percent } from "./dom.js";

/** Draw a sample set's scores, and on them the `outcome` of a target, if it has one. */
export function drawTradeOff({ edges, known, unknown, separation, labelled }, samples, outcome) {
  chart($("histogram"), {
    title: "Histograms of the known and unknown samples' scores",
    xTitle: "Score",
    x: linear(0, Math.max(edges.at(-1), outcome?.threshold ?? 0)),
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
  const heights = labelled ? "accepted and named correctly" : "accepted";
  const chosen = outcome?.correct_and_accepted;
  const dotted = outcome
    ? ` The dot is this target: ${percent(chosen)} of known images are ${heights}, and ` +
      `${percent(outcome.false_accept_rate)} of unknown ones accepted.`
    : "";
  $("oscr-note").textContent =
    `The height is the most known images that can be ${heights}.${dotted} A known image ` +
    `outscores an unknown one ${percent(separation.auroc)} of the time (AUROC).`;
  chart($("oscr"), {
    title: "The OSCR curve",
    xTitle: "Unknown images accepted",
    x: logarithmic(1 / samples.unknown_samples, percent),
    y: linear(Math.min(ccr[0], chosen ?? 1, 0.9), 1, percent),
    marks: ({ steps, dot }) => [
      steps(
        fpr.map((rate, index) => [rate, ccr[index]]),
        "known curve",
      ),
      outcome && dot(outcome.false_accept_rate, chosen, "chosen"),
    ],
  });
}
