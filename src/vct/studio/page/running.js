// Submitting and cancelling jobs, and following the studio through dropped connections.

import { call, send } from "./api.js";
import { button, element, setText, typed } from "./dom.js";
import { currentContent, described, source } from "./orders.js";
import { attempt, complain, state, update, watch } from "./state.js";

const RETRY_MILLISECONDS = 1000;
/** @type {Promise<unknown>} */
let inputsReady = Promise.resolve();
let newestListing = 0;

/** Inputs change in the order asked, and no job is submitted before they have.
 * @type {(place: string, work: () => Promise<unknown>) => Promise<unknown>} */
export function inTurn(place, work) {
  inputsReady = inputsReady.then(() => attempt(place, work));
  return inputsReady;
}

/** One job for each change and each picture, unless it is there already.
 * @type {(changes: Values[], all?: boolean) => Promise<unknown>} */
export const submit = (changes, all = false) =>
  inTurn("run", async () => {
    const content = currentContent();
    if (!content) return complain("content", "add your picture first");
    if (!(state.draft.reference || state.draft.concept))
      return complain("reference", "add a reference first");
    const orders = (all ? state.draft.contents : [content]).flatMap((one) =>
      changes
        .filter((change) => (described(change, one)?.status ?? "failed") === "failed")
        .map((change) => ({ ...source(change), content: one })),
    );
    for (const order of orders) await call("POST", "jobs", order);
    await refresh();
    element("stage").scrollIntoView({ block: "nearest" });
  });

export async function refresh() {
  const mine = ++newestListing;
  const [jobs, shelf] = await Promise.all([call("GET", "jobs"), call("GET", "shelf")]);
  if (mine === newestListing) update({ jobs, shelf });
}

export async function follow() {
  let seen = { stamp: "", lists: "", running: null };
  for (;;) {
    try {
      const activity = await call("GET", `activity?after=${seen.stamp}`);
      if (activity.lists !== seen.lists) await refresh();
      seen = activity;
      update({ running: seen.running });
    } catch {
      seen = { stamp: "", lists: "", running: null };
      update({ running: null });
    }
    element("offline").hidden = Boolean(seen.stamp);
    if (!seen.stamp) await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
  }
}

const queued = () => state.jobs.filter((job) => job.status === "queued");

button("translate").onclick = () => submit([{}]);
button("translate-all").onclick = () => submit([{}], true);
button("cancel").onclick = () =>
  attempt("run", async () => {
    const unfinished = state.jobs.filter((job) => ["queued", "running"].includes(job.status));
    for (const { id } of [...unfinished, ...(state.running ? [state.running] : [])]) {
      await send("POST", `jobs/${id}/cancel`);
    }
  });
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit([{}]);
});

watch(() => {
  const { running, draft } = state;
  const waiting = queued().length;
  button("translate-all").hidden = draft.contents.length < 2;
  setText(button("translate-all"), `All ${draft.contents.length}`);
  button("cancel").hidden = !(running || waiting);
  setText(button("cancel"), waiting ? "Cancel all" : "Cancel");
  element("busy").classList.toggle("unseen", !running);
  if (!running) return;
  Object.assign(typed("progress", HTMLProgressElement), {
    max: running.total,
    value: running.done,
  });
  setText(element("stage-name"), `${running.stage}${waiting ? `; ${waiting} more waiting` : ""}`);
});
