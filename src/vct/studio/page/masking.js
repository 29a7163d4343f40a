// Choosing an area: click a thing, refine with a brush, invert. Each change is the mask at once.

import { pictureAddress, send, upload } from "./api.js";
import { button, element, image, input, setPicture, setText, typed } from "./dom.js";
import { Mask } from "./mask.js";
import { currentContent } from "./orders.js";
import { inTurn } from "./running.js";
import { edit, state } from "./state.js";

const [SIDE, MOST_UNDONE] = [2048, 10];
const TOOLS = ["select", "brush", "erase"];
const TITLES = {
  content: "Only the coloured area changes",
  reference: "Only the coloured area is the reference",
};
/** @type {Record<string, number[]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const [dialog, canvas] = [
  typed("masking", HTMLDialogElement),
  typed("mask-canvas", HTMLCanvasElement),
];
const breadth = () => Number(input("brush-size").value) / 100;

let [mask, tool, place] = [new Mask(canvas), TOOLS[0], [0.5, 0.5]];
/** @type {Role} */
let role = "content";
/** @type {ImageData[]} */
let earlier = [];
const picture = () => (role === "content" ? currentContent() : state.draft.reference);

/** @param {Role} wanted */
export const openMask = (wanted) =>
  inTurn(wanted, async () => {
    [role, earlier] = [wanted, []];
    const [own, shown] = [picture(), image("mask-picture")];
    if (!own) return;
    setPicture(shown, pictureAddress(own.id, SIDE));
    await shown.decode();
    mask = Mask.blank(canvas, shown.naturalWidth, shown.naturalHeight);
    if (own.mask) await mask.add(await (await send("GET", `pictures/${own.mask}`)).blob());
    setText(element("mask-title"), TITLES[role]);
    dialog.showModal();
  });

function remember() {
  earlier = [...earlier, mask.read()].slice(-MOST_UNDONE);
}

/** The canvas, after any further work on it, becomes the picture's mask.
 * @param {() => unknown} [work] */
const change = (work) =>
  inTurn("mask", async () => {
    await work?.();
    const [own, file] = [picture(), await mask.file()];
    if (!own) return;
    const changed = { ...own, mask: file && (await upload(file, "the mask")).id };
    const { contents, current } = state.draft;
    edit(
      role === "content" ? { contents: contents.with(current, changed) } : { reference: changed },
    );
  });

function selectThing() {
  const [x, y] = place;
  change(async () => {
    setText(element("mask-status"), "Finding its edges…");
    const asked = send("POST", `pictures/${picture()?.id}/selection`, { x, y });
    const found = await asked.finally(() => setText(element("mask-status"), ""));
    remember();
    await mask.add(await found.blob());
  });
}

/** @type {(x: number, y: number, paints: boolean) => void} */
function moveTo(x, y, paints) {
  const to = [x, y].map((share) => Math.min(Math.max(share, 0), 1));
  if (paints) mask.stroke(place, to, breadth(), tool === "erase");
  place = to;
  const width = tool === "select" ? "14px" : `${100 * breadth()}%`;
  Object.assign(element("mask-cursor").style, {
    left: `${100 * to[0]}%`,
    top: `${100 * to[1]}%`,
    width,
  });
}

canvas.onpointermove = (event) => {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  moveTo(
    (event.clientX - left) / width,
    (event.clientY - top) / height,
    canvas.hasPointerCapture(event.pointerId),
  );
};
canvas.onpointerdown = (event) => {
  canvas.onpointermove?.(event);
  if (tool === "select") return selectThing();
  remember();
  canvas.setPointerCapture(event.pointerId);
  moveTo(place[0], place[1], true);
};
canvas.onlostpointercapture = () => change();
canvas.onfocus = () => moveTo(place[0], place[1], false);
canvas.onkeydown = (event) => {
  const [arrow, isUsed] = [ARROWS[event.key], ["Enter", " "].includes(event.key)];
  if (arrow || isUsed) event.preventDefault();
  if (arrow) moveTo(place[0] + 0.02 * arrow[0], place[1] + 0.02 * arrow[1], false);
  if (!isUsed) return;
  if (tool === "select") return selectThing();
  remember();
  moveTo(place[0], place[1], true);
  change();
};

for (const name of TOOLS) {
  button(`tool-${name}`).onclick = () => {
    tool = name;
    for (const other of TOOLS) button(`tool-${other}`).ariaPressed = String(other === name);
  };
}
/** @param {(chosen: number) => number} level */
const remap = (level) =>
  change(() => {
    remember();
    mask.map(level);
  });
button("mask-invert").onclick = () => remap((chosen) => 255 - chosen);
button("mask-clear").onclick = () => remap(() => 0);
button("mask-undo").onclick = () =>
  change(() => {
    const last = earlier.pop();
    if (last) mask.context.putImageData(last, 0, 0);
  });
button("mask-done").onclick = () => dialog.close();
