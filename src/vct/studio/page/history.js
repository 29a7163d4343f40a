// Every run, newest first. Choosing one brings back its pictures and settings.

import { resultAddress } from "./api.js";
import { button, element, setText, showTiles } from "./dom.js";
import { restore, titleOf } from "./orders.js";
import { inTurn } from "./running.js";
import { state, update, watch } from "./state.js";

export const THUMBNAIL_SIDE = 256;
let onlyStarred = false;

button("starred-only").onclick = () => {
  onlyStarred = !onlyStarred;
  update();
};

watch(() => {
  const jobs = state.jobs.filter((job) => job.starred || !onlyStarred);
  const tiles = jobs.map((job) => ({
    key: job.id,
    picture: job.status === "done" ? resultAddress(job, THUMBNAIL_SIDE) : "",
    label: job.status === "done" ? (job.starred ? "★" : "") : job.status,
    title: `${titleOf(job)}${job.starred ? ", starred" : ""}${job.status === "done" ? "" : `, ${job.status}`}`,
    current: job.id === state.chosen,
    choose: () => inTurn("history", () => restore(job)),
  }));
  showTiles(element("history"), tiles);
  button("starred-only").ariaPressed = String(onlyStarred);
  const shared = state.about.has_password ? "Everyone who has the password sees this history." : "";
  setText(
    element("history-about"),
    shared || (jobs.length ? "" : "Results are kept here, on this computer."),
  );
});
