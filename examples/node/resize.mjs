// Agnosia's resize of 8-bit RGB pixels to size × size, exact to the last bit.
const ONE = 2 ** 22; // Weights are whole multiples of 1 / ONE.
const FIXED_POINT_BLOCKS = new Set(["1×3", "3×1", "3×3", "5×5"]); // Pillow averages these so.

export function resize(rgb, width, height, size) {
  const across = Math.floor(width / size / 3) || 1;
  const down = Math.floor(height / size / 3) || 1;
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

  const alongRows = triangles(width / across, columns, size);
  const narrow = image(size, rows, (x, y, channel) =>
    filtered(alongRows[x], (u) => blocks[3 * (y * columns + u) + channel]),
  );
  const alongColumns = triangles(height / down, rows, size);
  return image(size, size, (x, y, channel) =>
    filtered(alongColumns[y], (v) => narrow[3 * (v * size + x) + channel]),
  );
}

// Apply an EXIF orientation to the resized image.
export function upright(rgb, size, orientation = 1) {
  return image(size, size, (x, y, channel) => {
    let [u, v] = orientation > 4 ? [y, x] : [x, y];
    if ([2, 3, 7, 8].includes(orientation)) u = size - 1 - u;
    if ([3, 4, 6, 7].includes(orientation)) v = size - 1 - v;
    return rgb[3 * (v * size + u) + channel];
  });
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
