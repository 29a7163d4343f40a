// The one rule: the controls describe an order, and a result is theirs only if it has that order.

import { call } from "./api.js";
import { edit, state, update } from "./state.js";

/** @type {(model: string, preset: Value | undefined) => Values} */
export const defaults = (model, preset) =>
  state.models[model]?.presets[String(preset ?? "fast")] ?? {};

/** What needs no place in a draft. Any preset but the first is itself a choice.
 * @type {(model: string, preset: Value | undefined) => Values} */
export const unchosen = (model, preset) => ({ ...defaults(model, preset), preset: "fast" });

/** A saved concept is learned already, so the settings for learning do not apply to it.
 * @param {string} name */
export const applies = (name) =>
  !state.draft.concept ||
  state.about.settings.find((one) => one.name === name)?.group !== "learning";

/** @type {(changes?: Values) => Source} */
export function source(changes) {
  const { model, reference, concept, settings } = state.draft;
  const given = Object.entries({ ...settings, ...changes }).filter(([name]) => applies(name));
  return { model, reference, concept, settings: Object.fromEntries(given) };
}

/** Every setting, as the controls show it.
 * @type {(changes?: Values) => Values} */
export function values(changes) {
  const { model, settings } = source(changes);
  return { ...defaults(model, settings.preset), ...settings };
}

/** @returns {Input | undefined} */
export const currentContent = () => state.draft.contents[state.draft.current];

/** @type {(one: Input | null | undefined, other: Input | null | undefined) => boolean} */
const isSame = (one, other) => one?.id === other?.id && one?.mask === other?.mask;

/** The job that the controls describe, with these changes: best a finished one.
 * @type {(changes?: Values, content?: Input) => Job | undefined} */
export function described(changes, content = currentContent()) {
  const { model, reference, concept } = state.draft;
  const wanted = Object.entries(values(changes));
  const found = state.jobs.filter(
    ({ order, settings }) =>
      order.model === model &&
      isSame(order.content, content) &&
      isSame(order.reference, reference) &&
      order.concept?.id === concept?.id &&
      wanted.every(([name, value]) => (settings[name] ?? value) === value),
  );
  const done = found.filter((job) => job.status === "done");
  return done.find((job) => job.id === state.chosen) ?? done[0] ?? found[0];
}

/** @param {string} model */
export async function loadModel(model) {
  state.models[model] ??= await call("GET", `models/${encodeURIComponent(model)}`);
}

/** Brings back a job's pictures and settings.
 * @param {Job} job */
export async function restore(job) {
  const { content, model, reference, concept } = job.order;
  update({ chosen: job.id });
  await loadModel(model);
  const usual = unchosen(model, job.settings.preset);
  const departs = Object.entries(job.settings).filter(([name, value]) => value !== usual[name]);
  const place = state.draft.contents.findIndex((one) => one.id === content.id);
  const contents = place < 0 ? [content] : state.draft.contents.with(place, content);
  edit({
    model,
    reference,
    concept,
    contents,
    current: Math.max(place, 0),
    settings: Object.fromEntries(departs),
  });
}

/** @param {Job} job */
export function titleOf({ order, settings }) {
  const dials = `strength ${settings.strength}, seed ${settings.seed}`;
  return `${order.content.name} after ${(order.reference ?? order.concept)?.name}: ${order.model}, ${dials}`;
}
