// Classify images with an Agnosia bundle: node classify.mjs BUNDLE IMAGE...
import { readFileSync } from "node:fs";
import { join } from "node:path";
import sharp from "sharp";
import { prepare } from "./resize.mjs";

process.env.ORT_DISABLE_TELEMETRY = "1"; // It must be set before ONNX Runtime is loaded.
const { InferenceSession, Tensor } = await import("onnxruntime-node");

const [bundle, ...files] = process.argv.slice(2);
const { input, classes, graphs } = JSON.parse(readFileSync(join(bundle, "manifest.json")));
if (input.fit === "glyph") throw new Error("This example lacks the input rule 'glyph'.");
const session = await InferenceSession.create(join(bundle, graphs.fp32.file));
const { threshold } = graphs.fp32.calibration;

for (const file of files) {
  const image = sharp(file).flatten({ background: "white" }).toColourspace("srgb");
  const { orientation } = await image.metadata();
  const { data, info } = await image.raw().toBuffer({ resolveWithObject: true });
  const rgb = prepare({ rgb: data, width: info.width, height: info.height }, input, orientation);
  const shape = [1, input.height ?? input.size, input.size, input.channels];
  const pixels = new Tensor("uint8", input.channels === 1 ? grey(rgb) : rgb, shape);

  const outputs = await session.run({ pixels });
  const [score] = outputs.score.data;
  const probabilities = outputs.probabilities.data;
  const closest = classes[probabilities.indexOf(Math.max(...probabilities))];
  console.log(JSON.stringify({ file, label: score > threshold ? closest : null, closest, score }));
}

function grey(rgb) {
  const luma = (at) => (19595 * rgb[at] + 38470 * rgb[at + 1] + 7471 * rgb[at + 2] + 32768) >> 16;
  return Uint8Array.from({ length: rgb.length / 3 }, (_, pixel) => luma(3 * pixel));
}
