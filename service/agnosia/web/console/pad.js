// The drawing pad. The ink has its own canvas, so the keyboard's pointer is never sent with it.

const STEP = 14;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** Call `onStroke` with a PNG whenever the pen lifts. Returns a function that clears the pad. */
export function drawingPad(canvas, onStroke) {
  const side = canvas.width;
  const paper = new OffscreenCanvas(side, side);
  const [ink, screen] = [paper.getContext("2d"), canvas.getContext("2d")];
  Object.assign(ink, { lineWidth: 18, lineCap: "round", strokeStyle: "#111", fillStyle: "#fff" });
  let [at, lowered] = [[side / 2, side / 2], false];

  function paint() {
    screen.drawImage(paper, 0, 0);
    if (!canvas.matches(":focus-visible")) return;
    screen.fillStyle = lowered ? "#e07b2a" : "#2b7bd0";
    screen.fillRect(at[0] - 5, at[1] - 5, 10, 10);
  }

  function move(to) {
    if (lowered) ink.stroke(new Path2D(`M${at}L${to}`));
    at = to;
    paint();
  }

  function setPen(down) {
    if (lowered && !down) paper.convertToBlob().then(onStroke);
    lowered = down;
    move(at);
  }

  const under = (event) =>
    [event.offsetX, event.offsetY].map((v) => (v * side) / canvas.clientWidth);
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    at = under(event);
    setPen(true);
  };
  canvas.onpointermove = (event) => event.buttons && move(under(event));
  canvas.onpointerup = canvas.onpointercancel = canvas.onblur = () => setPen(false);
  canvas.onfocus = paint;
  canvas.onkeydown = (event) => {
    const arrow = ARROWS[event.key];
    if (arrow) move(at.map((v, axis) => Math.min(Math.max(v + STEP * arrow[axis], 0), side)));
    else if (event.key === " ") setPen(!lowered);
    else return;
    event.preventDefault();
  };

  function clear() {
    ink.fillRect(0, 0, side, side);
    paint();
  }
  clear();
  return clear;
}
