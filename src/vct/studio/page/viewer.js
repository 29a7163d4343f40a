// The result: what it is, before and after, and at 100%.

import { call, pictureAddress, resultAddress, send } from "./api.js";
import { button, element, image, input, setPicture, setText, typed } from "./dom.js";
import { currentContent, described, titleOf } from "./orders.js";
import { refresh } from "./running.js";
import { attempt, sentence, state, update, watch } from "./state.js";

const SIDE = 1600;
const [stage, frame, wipe, after] = [
  element("stage"),
  element("frame"),
  input("wipe"),
  image("after"),
];
let isZoomed = false;
/** @type {string | undefined} */
let compared;

/** @param {string | null | undefined} id */
const finished = (id) => state.jobs.find((job) => job.id === id && job.status === "done");

/** The controls' own result; else the last that was shown. */
function shownJob() {
  const own = finished(described()?.id);
  if (own) state.chosen = own.id;
  return finished(state.chosen);
}

/** @type {(job: Job | undefined, own: Job | undefined, isSketch: boolean) => string} */
function badgeOf(job, own, isSketch) {
  if (isSketch) return "Sketch";
  if (!job) return own?.status === "failed" ? "Failed" : "";
  return job === own ? "Result" : "Earlier result";
}

watch(() => {
  const [job, own, content] = [shownJob(), described(), currentContent()];
  const sketches = own && own.id === state.running?.id ? state.running.sketches : 0;
  const result = sketches ? undefined : job;
  const [other, side] = [finished(compared), isZoomed && result ? undefined : SIDE];
  if (own && sketches) {
    after.hidden = false;
    const address = `/api/jobs/${own.id}/sketch?n=${sketches}`;
    if (after.getAttribute("src") !== address) after.src = address;
  } else {
    setPicture(
      after,
      result ? resultAddress(result, side) : content ? pictureAddress(content.id, SIDE) : "",
    );
  }
  const before =
    result && (other ? resultAddress(other, side) : pictureAddress(result.order.content.id, side));
  setPicture(image("before"), before ?? "");

  const badge = badgeOf(job, own, Boolean(sketches));
  setText(element("badge"), badge);
  element("badge").classList.toggle("caution", badge !== "Result");
  const about =
    result && `${titleOf(result)}. ${result.size.join("×")}, in ${result.seconds.toFixed(1)} s`;
  setText(
    element("caption"),
    about ?? (content && !sketches ? "Your picture, not yet translated" : ""),
  );
  setText(
    element("notes"),
    own?.error ? sentence(own.error) : (result?.notes.map(sentence).join(" ") ?? ""),
  );
  element("notes").className = own?.error ? "problem" : "hint";
  frame.hidden = after.hidden;
  element("empty").hidden = !after.hidden;
  frame.classList.toggle("zoomed", !side);
  if (result) frame.style.setProperty("--own-width", `${result.size[0] / devicePixelRatio}px`);
  element("wiping").classList.toggle("unseen", !result);
  element("divider").hidden = !result || wipe.value === "0";
  frame.style.setProperty("--wipe", `${wipe.value}%`);
  setText(element("before-label"), other ? titleOf(other) : "Before");

  for (const id of ["zoom", "compare", "star", "delete", "download"]) element(id).hidden = !result;
  button("zoom").ariaPressed = String(isZoomed);
  button("compare").ariaPressed = String(Boolean(other));
  button("star").ariaPressed = String(Boolean(result?.starred));
  if (result) typed("download", HTMLAnchorElement).href = `/api/jobs/${result.id}/result`;
  setText(element("download"), result === own ? "Download" : "Download earlier");
});

after.onload = () =>
  frame.style.setProperty("--aspect", String(after.naturalWidth / after.naturalHeight));
wipe.oninput = () => update();
frame.onpointerdown = (event) => frame.setPointerCapture(event.pointerId);
frame.onpointermove = (event) => {
  if (!frame.hasPointerCapture(event.pointerId)) return;
  if (isZoomed) return stage.scrollBy(-event.movementX, -event.movementY);
  const { left, width } = frame.getBoundingClientRect();
  wipe.value = String((100 * (event.clientX - left)) / width);
  update();
};
button("zoom").onclick = () => {
  isZoomed = !isZoomed;
  update();
  stage.tabIndex = isZoomed ? 0 : -1;
  stage.scrollTo(
    (stage.scrollWidth - stage.clientWidth) / 2,
    (stage.scrollHeight - stage.clientHeight) / 2,
  );
};
button("compare").onclick = () => {
  compared = finished(compared) ? undefined : shownJob()?.id;
  wipe.value = compared ? "50" : "0";
  update();
};
button("star").onclick = () =>
  attempt("history", async () => {
    await call("PATCH", `jobs/${shownJob()?.id}`, { starred: !shownJob()?.starred });
    await refresh();
  });
button("delete").onclick = () =>
  attempt("history", async () => {
    const job = shownJob();
    if (!job || !confirm(`Delete this result for good?\n${titleOf(job)}`)) return;
    await send("DELETE", `jobs/${job.id}`);
    await refresh();
  });
