// A row of seeds and a grid of dials. A cell is the controls' order with a few changes.

import { resultAddress } from "./api.js";
import { setValues } from "./controls.js";
import { button, element, setText, showTiles } from "./dom.js";
import { THUMBNAIL_SIDE } from "./history.js";
import { defaults, described, values } from "./orders.js";
import { submit } from "./running.js";
import { state, watch } from "./state.js";

const SEEDS = 4;

function seeds() {
  const first = SEEDS * Math.floor((Number(values().seed) || 0) / SEEDS);
  return Array.from({ length: SEEDS }, (_, k) => ({ seed: first + k }));
}

/** The paper's ratios where the model uses them, and else the dials that matter.
 * @returns {Record<string, Value[]>} */
function axes() {
  const usual = defaults(state.draft.model, values().preset);
  if (values().redraw === "never") return { strength: [0.2, 0.45, 0.7] };
  if (usual.self_attention)
    return { cross_attention: [0, 0.2, 0.5], self_attention: [0.3, 0.6, 0.9] };
  return { stroke_size: [0.5, 1, 2], strength: [0.4, 0.7, 1] };
}

function grid() {
  /** @type {Values[]} */
  let cells = [{}];
  for (const [name, points] of Object.entries(axes())) {
    cells = cells.flatMap((cell) => points.map((point) => ({ ...cell, [name]: point })));
  }
  return cells;
}

/** @type {(id: string, cells: Values[]) => void} */
function showCells(id, cells) {
  const now = values();
  const tiles = cells.map((cell) => {
    const [job, pairs] = [described(cell), Object.entries(cell)];
    const title = pairs.map(([name, value]) => `${name.replaceAll("_", " ")} ${value}`).join(", ");
    return {
      key: title,
      picture: job?.status === "done" ? resultAddress(job, THUMBNAIL_SIDE) : "",
      label:
        Object.values(cell).join(" · ") + (job && job.status !== "done" ? ` ${job.status}` : ""),
      title,
      current: pairs.every(([name, value]) => now[name] === value),
      choose: () => setValues(cell),
    };
  });
  showTiles(element(id), tiles);
}

button("seeds-draw").onclick = () => submit(seeds());
button("seeds-next").onclick = () => {
  setValues({ seed: seeds()[0].seed + SEEDS });
  submit(seeds());
};
button("grid-draw").onclick = () => submit(grid());

watch(() => {
  element("seed-row").hidden = values().redraw === "never";
  showCells("seeds", seeds());
  showCells("grid", grid());
  const title = Object.keys(axes()).join(" · ").replaceAll("_", " ");
  setText(element("grid-title"), title[0].toUpperCase() + title.slice(1));
});
