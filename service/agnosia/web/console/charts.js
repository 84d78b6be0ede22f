import { number, svg } from "./dom.js";

const MARGIN = { left: 48, right: 22, top: 8, bottom: 40 };
const painters = new Map();
const resizes = new ResizeObserver((entries) =>
  entries.forEach(({ target }) => painters.get(target)()),
);

/** An axis from `low` to at least `high`, with round ticks. */
export function linear(low, high, label = number) {
  const rough = (high - low || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough * 0.999);
  const first = Math.floor(low / step + 1e-9);
  const last = Math.max(Math.ceil(high / step - 1e-9), first + 1);
  const ticks = Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
  return { ticks, label, place: (value) => (value / step - first) / (last - first) };
}

/** An axis from at most `low` to 1. Smaller values rest on its edge. */
export function logarithmic(low, label) {
  const decades = Math.max(Math.ceil(-Math.log10(low) - 1e-9), 1);
  const ticks = Array.from({ length: decades + 1 }, (_, index) => 10 ** -index);
  return { ticks, label, place: (value) => Math.max(1 + Math.log10(value) / decades, 0) };
}

/** An axis from 0 on which one tall bar does not flatten the rest. */
export function squareRoot(high, label) {
  const roots = linear(0, Math.sqrt(high));
  return {
    ticks: roots.ticks.map((root) => root ** 2),
    label,
    place: (value) => roots.place(Math.sqrt(value)),
  };
}

/** Draw axes and whatever `marks` returns, now and whenever the container's size changes. */
export function chart(container, { title, xTitle, x, y, marks }) {
  painters.set(container, () => {
    const [width, height] = [container.clientWidth, 208];
    if (!width) return;
    const across = (value) => MARGIN.left + x.place(value) * (width - MARGIN.left - MARGIN.right);
    const down = (value) =>
      height - MARGIN.bottom - Math.max(y.place(value), 0) * (height - MARGIN.top - MARGIN.bottom);
    const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
    const pens = {
      steps: (points, kind) => {
        const moves = points.map(
          ([a, b], index) => `${index ? "H" : "M"}${across(a)}${index ? "V" : ","}${down(b)}`,
        );
        return svg("path", { class: kind, d: moves.join("") });
      },
      dot: (a, b, kind) => svg("circle", { class: kind, cx: across(a), cy: down(b), r: 4 }),
      upright: (a, kind = "mark") =>
        svg("line", { class: kind, x1: across(a), x2: across(a), y1: MARGIN.top, y2: bottom }),
      level: (b, from) =>
        svg("line", { class: "mark", x1: across(from), x2: right, y1: down(b), y2: down(b) }),
    };
    const text = (a, b, anchor, words) => svg("text", { x: a, y: b, "text-anchor": anchor }, words);
    const drawing = svg(
      "svg",
      { width, height, role: "img", "aria-label": title },
      y.ticks.map((tick) =>
        svg("line", { class: "grid", x1: left, x2: right, y1: down(tick), y2: down(tick) }),
      ),
      y.ticks.map((tick) => text(left - 6, down(tick) + 4, "end", y.label(tick))),
      x.ticks.map((tick) => text(across(tick), bottom + 16, "middle", x.label(tick))),
      text((left + right) / 2, height - 6, "middle", xTitle),
      marks(pens),
    );
    container.replaceChildren(drawing);
  });
  resizes.observe(container);
  painters.get(container)();
}

export function clear(container) {
  resizes.unobserve(container);
  container.replaceChildren();
}

/** The outline of bars, for `steps`: `heights[i]` spans `edges[i]` to `edges[i + 1]`. */
export const bars = (edges, heights) => [
  [edges[0], 0],
  ...edges.map((edge, i) => [edge, heights[i] ?? 0]),
];
