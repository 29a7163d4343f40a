// All that the page knows. Each view is drawn from it, and keeps no result of its own.

import { setText } from "./dom.js";

const KEPT = "vct-draft-1";

/** @type {State} */
export const state = {
  about: { models: [], settings: [], has_password: false },
  models: {},
  draft: { model: "", contents: [], current: 0, reference: null, concept: null, settings: {} },
  jobs: [],
  shelf: [],
  running: null,
  chosen: null,
  problems: {},
  ...JSON.parse(sessionStorage.getItem(KEPT) ?? "{}"),
};

/** @type {(() => void)[]} */
const views = [showProblems];

/** @param {() => void} view */
export const watch = (view) => views.push(view);

/** @param {Partial<State>} [change] */
export function update(change) {
  Object.assign(state, change);
  for (const view of views) view();
  sessionStorage.setItem(KEPT, JSON.stringify({ draft: state.draft, chosen: state.chosen }));
}

/** An edit clears the messages, which were about the draft as it was.
 * @param {Partial<Draft>} change */
export const edit = (change) => update({ draft: { ...state.draft, ...change }, problems: {} });

/** Shows a failure at `place`, or beside the setting that it names.
 * @type {(place: string, work: () => Promise<unknown>) => Promise<void>} */
export async function attempt(place, work) {
  update({ problems: {} });
  try {
    await work();
  } catch (error) {
    const message = error instanceof Error ? error.message : String(error);
    const setting = state.about.settings.find(({ name }) => message.startsWith(`${name} must`));
    complain(setting ? `setting-${setting.name}` : place, message);
  }
}

/** @type {(place: string, message: string) => void} */
export function complain(place, message) {
  update({ problems: { ...state.problems, [place]: message } });
  const shown = document.getElementById(`${place}-problem`);
  shown?.closest("details")?.setAttribute("open", "");
  shown?.scrollIntoView({ block: "nearest" });
}

/** @param {string} message */
export const sentence = (message) => message && `${message[0].toUpperCase()}${message.slice(1)}.`;

function showProblems() {
  for (const shown of document.querySelectorAll("[id$='-problem']")) {
    setText(shown, sentence(state.problems[shown.id.replace(/-problem$/, "")] ?? ""));
  }
}
