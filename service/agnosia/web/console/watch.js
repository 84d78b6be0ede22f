import { call } from "./api.js";
import { bars, chart, linear } from "./charts.js";
import { $, count, html, length, percent, say, tile } from "./dom.js";

let calibration;

export async function open(model) {
  calibration = model.calibration;
  showStats(await call("stats"));
}

export function showStats(stats) {
  showRecent(stats);
  showCharts(stats);
  showClasses(stats);
}

function showRecent({ recent, expected_unknown_share: expected, expected_at_most }) {
  const usual = `${expected_at_most ? "at most" : "about"} ${percent(expected)}`;
  $("totals").replaceChildren(
    tile(percent(recent.unknown_share), "called unknown lately"),
    tile(recent.verdicts.toLocaleString("en"), "latest verdicts of this model and threshold"),
    expected === null
      ? tile("–", "no expected share")
      : tile(percent(expected), `${expected_at_most ? "at most" : "or so"}, if all are known`),
  );
  const why =
    calibration.basis === "manual" ? "was set by hand" : "was chosen without known samples";
  const finding =
    expected === null
      ? `The threshold ${why}, so no share of unknowns can be expected.`
      : recent.beyond_chance
        ? `More images are unknown than chance explains: known ones would give ${usual}. ` +
          "Either new things are arriving, or the known ones look different."
        : recent.verdicts
          ? `That is within chance of the ${usual} that known images would give.`
          : "This model and threshold have given no verdict in the last hour.";
  say($("finding"), finding);
  $("finding").className = recent.beyond_chance ? "problem" : "hint";
}

function showCharts({ intervals, changes, expected_unknown_share: expected }) {
  const span = intervals[1].start - intervals[0].start;
  const minutes = (time) => (time - intervals.at(-1).start - span) / 60;
  const edges = [...intervals.map(({ start }) => minutes(start)), 0];
  const changed = changes.map(({ start }) => minutes(start));
  const time = { xTitle: "Minutes ago", x: linear(edges[0], 0, (ago) => `${Math.abs(ago)}`) };
  const rates = intervals.map((interval) => interval.requests_per_second);
  chart($("rate"), {
    ...time,
    title: "Requests a second over time",
    y: linear(0, Math.max(...rates, 1)),
    marks: ({ steps }) => [steps(bars(edges, rates), "known")],
  });
  const shares = intervals.map((interval) => interval.unknown_share);
  chart($("share"), {
    ...time,
    title: "The share of unknowns over time",
    y: linear(0, Math.min(Math.max(...shares, 2 * expected, 0.05), 1), percent),
    marks: ({ dot, level, upright }) => [
      expected !== null && level(expected, changed.at(-1) ?? edges[0]),
      ...changed.map((at) => upright(at, "change")),
      ...shares.map(
        (share, index) => share != null && dot(edges[index] + span / 120, share, "unknown"),
      ),
    ],
  });
  $("expected-legend").hidden = expected === null;
  $("change-legend").hidden = !changes.length;
}

function showClasses({ classes, verdicts, unknown_share }) {
  const unknowns = verdicts ? `, ${percent(unknown_share)} of them unknown` : "";
  say($("since-start"), `${count(verdicts, "verdict")} since the server started${unknowns}.`);
  const most = Math.max(...classes.map(({ known, unknown }) => known + unknown), 1);
  const row = ({ label, known, unknown, former }) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, label, former && html("span", { class: "hint" }, " (former)")),
      [known, unknown].map((n) => html("td", {}, n.toLocaleString("en"))),
      html(
        "td",
        {},
        html(
          "div",
          { class: "bar" },
          [known, unknown].map((n) => html("i", { style: { width: length(n / most) } })),
        ),
      ),
    );
  $("counts").replaceChildren(...classes.map(row));
}
