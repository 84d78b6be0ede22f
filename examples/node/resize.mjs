// From 8-bit RGB pixels to a bundle's input, as Agnosia does it, exact to the last bit.
const ONE = 2 ** 22; // Weights are whole multiples of 1 / ONE.
const FIXED_POINT_BLOCKS = new Set(["1×3", "3×1", "3×3", "5×5"]); // Pillow averages these so.

// Follow the input rule `stretch`. The pixels are as the file stores them.
export function prepare({ rgb, width, height }, rule, orientation = 1) {
  const swap = (pair) => (orientation > 4 ? [pair[1], pair[0]] : pair);
  const stored = (upright, [columns, rows]) => {
    let [u, v] = swap(upright);
    if ([2, 3, 7, 8].includes(orientation)) u = columns - 1 - u;
    if ([3, 4, 6, 7].includes(orientation)) v = rows - 1 - v;
    return [u, v];
  };

  const sides = swap([width, height]);
  const edges = (rule.area ?? [0, 0, 1, 1]).map((share, at) => Math.round(share * sides[at % 2]));
  const first = sides.map((side, axis) => Math.min(edges[axis], side - 1));
  const last = first.map((edge, axis) => Math.max(edges[axis + 2] - 1, edge));
  const corners = [first, last].map((corner) => stored(corner, [width, height]));
  const [left, top] = [0, 1].map((axis) => Math.min(corners[0][axis], corners[1][axis]));
  const part = first.map((edge, axis) => last[axis] + 1 - edge);
  const cut = image(...swap(part), (x, y, c) => rgb[3 * ((top + y) * width + left + x) + c]);

  const input = [rule.size, rule.height ?? rule.size];
  const small = resize(cut, ...swap(part), ...swap(input));
  return image(...input, (x, y, channel) => {
    const [u, v] = stored([x, y], swap(input));
    return small[3 * (v * swap(input)[0] + u) + channel];
  });
}

function resize(rgb, width, height, newWidth, newHeight) {
  const across = Math.floor(width / newWidth / 3) || 1;
  const down = Math.floor(height / newHeight / 3) || 1;
  const [columns, rows] = [Math.ceil(width / across), Math.ceil(height / down)];
  const blocks = image(columns, rows, (x, y, channel) => {
    let [sum, count] = [0, 0];
    for (let v = y * down; v < Math.min((y + 1) * down, height); v++)
      for (let u = x * across; u < Math.min((x + 1) * across, width); u++, count++)
        sum += rgb[3 * (v * width + u) + channel];
    const rounded = sum + (count >> 1);
    const inFixedPoint = count === across * down && FIXED_POINT_BLOCKS.has(`${across}×${down}`);
    return inFixedPoint ? (rounded * Math.floor(2 ** 24 / count)) / 2 ** 24 : rounded / count;
  });

  const alongRows = triangles(width / across, columns, newWidth);
  const narrow = image(newWidth, rows, (x, y, channel) =>
    filtered(alongRows[x], (u) => blocks[3 * (y * columns + u) + channel]),
  );
  const alongColumns = triangles(height / down, rows, newHeight);
  return image(newWidth, newHeight, (x, y, channel) =>
    filtered(alongColumns[y], (v) => narrow[3 * (v * newWidth + x) + channel]),
  );
}

// For each of `size` outputs along one axis, its inputs and their weights.
function triangles(extent, length, size) {
  const scale = Math.fround(extent) / size;
  const reach = Math.max(scale, 1);
  return Array.from({ length: size }, (_, output) => {
    const centre = (output + 0.5) * scale;
    const end = Math.min(Math.trunc(centre + reach + 0.5), length);
    const taps = [];
    for (let at = Math.max(Math.trunc(centre - reach + 0.5), 0); at < end; at++)
      taps.push([at, Math.max(1 - Math.abs(at + 0.5 - centre) / reach, 0)]);
    const total = taps.reduce((sum, [, weight]) => sum + weight, 0);
    return taps.map(([at, weight]) => [at, Math.round((weight / total) * ONE)]);
  });
}

function filtered(taps, valueAt) {
  const sum = taps.reduce((total, [at, weight]) => total + weight * valueAt(at), ONE / 2);
  return Math.min(sum / ONE, 255);
}

// Storing a number in a Uint8Array drops its fraction.
function image(width, height, valueAt) {
  return new Uint8Array(3 * width * height).map((_, at) => {
    const pixel = Math.floor(at / 3);
    return valueAt(pixel % width, Math.floor(pixel / width), at % 3);
  });
}
