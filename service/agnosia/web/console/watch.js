import { call } from "./api.js";
import { bars, chart, linear } from "./charts.js";
import { $, html, length, percent, reporting, tile } from "./dom.js";

const REFRESH_MS = 2000;

export async function open() {
  const {
    intervals,
    verdicts,
    unknown_share,
    expected_unknown_share: expected,
    classes,
  } = await call("stats");
  $("totals").replaceChildren(
    tile(verdicts.toLocaleString("en"), "verdicts since the start"),
    tile(percent(unknown_share), "called unknown"),
    tile(percent(expected), "expected at most, if all are known"),
  );

  const span = intervals[1].start - intervals[0].start;
  const end = intervals.at(-1).start + span;
  const edges = [...intervals.map(({ start }) => (start - end) / 60), 0];
  const time = {
    xTitle: "Minutes ago",
    x: linear(edges[0], 0, (minutes) => `${Math.abs(minutes)}`),
  };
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
    marks: ({ dot, level }) => [
      level(expected),
      ...shares.map(
        (share, index) => share != null && dot(edges[index] + span / 120, share, "unknown"),
      ),
    ],
  });

  const most = Math.max(...classes.map(({ known, unknown }) => known + unknown), 1);
  const row = ({ label, known, unknown }) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, label),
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

setInterval(
  () => !document.hidden && !$("totals").closest("section").hidden && reporting(open)(),
  REFRESH_MS,
);
