// The model and the settings. Controls are made from the declarations that the command line has.

import { button, element, make, setText, typed } from "./dom.js";
import { applies, loadModel, unchosen, values } from "./orders.js";
import { inTurn } from "./running.js";
import { edit, state, watch } from "./state.js";

const AT_HAND = ["preset", "strength", "stroke_size", "keep_colors", "prompt"];
const SLIDERS = ["strength", "stroke_size"];
/** @type {Record<string, string>} */
const ABILITIES = {
  mini: "Palette and brushwork, offline.",
  lite: "Also species, seasons and portraits.",
};
/** @type {Record<string, string>} */
const PRESET_NAMES = { photo: "photo: colours only" };

/** The draft holds only what you chose, so that the rest follows the model and the preset.
 * @param {Values} changes */
export function setValues(changes) {
  const settings = { ...state.draft.settings, ...changes };
  const usual = unchosen(state.draft.model, settings.preset);
  for (const name in changes) if (settings[name] === usual[name]) delete settings[name];
  edit({ settings });
}

/** @param {Setting} setting */
function makeFields({ name, kind, span, choices }) {
  if (choices) {
    const select = make("select");
    select.append(
      ...choices.map((value) => make("option", { value, text: PRESET_NAMES[value] ?? value })),
    );
    return [select];
  }
  if (!span) return [make("input", { type: kind === "bool" ? "checkbox" : "text" })];
  const [min, max] = span.map(String);
  const number = make("input", { type: "number", min, max, step: kind === "int" ? "1" : "any" });
  return SLIDERS.includes(name)
    ? [number, make("input", { type: "range", min, max, step: "0.05" })]
    : [number];
}

/** @param {HTMLInputElement | HTMLSelectElement} field */
function readField(field) {
  if (field instanceof HTMLInputElement && field.type === "checkbox") return field.checked;
  return ["number", "range"].includes(field.type) && field.value
    ? Number(field.value)
    : field.value;
}

/** @param {Setting} setting */
function makeControl(setting) {
  const { name, help } = setting;
  const [id, title] = [`setting-${name}`, name.replaceAll("_", " ")];
  const [control, fields] = [
    make("div", { className: "control", title: help }),
    makeFields(setting),
  ];
  const reset = make("button", {
    type: "button",
    className: "small",
    textContent: "reset",
    ariaLabel: `Reset ${title}`,
  });
  const hint = make("p", { className: "hint", textContent: AT_HAND.includes(name) ? "" : help });
  const problem = make("p", { id: `${id}-problem`, className: "problem", role: "alert" });
  control.append(
    make("label", { htmlFor: id, textContent: title }),
    reset,
    ...fields,
    hint,
    problem,
  );
  fields.forEach((field, place) => {
    Object.assign(field, { id: place ? `${id}-slider` : id, ariaLabel: title });
    field.oninput = () => setValues({ [name]: readField(field) });
  });
  reset.onclick = () => {
    const { [name]: _, ...settings } = state.draft.settings;
    edit({ settings });
    fields[0].focus();
  };

  watch(() => {
    const value = values()[name];
    control.classList.toggle("changed", name in state.draft.settings);
    control.hidden = name === "prompt" && !value && !state.models[state.draft.model]?.knows_words;
    for (const field of fields) {
      field.disabled = !applies(name);
      if (readField(field) === value) continue;
      Object.assign(field, field.type === "checkbox" ? { checked: value } : { value });
    }
  });
  return control;
}

export function makeControls() {
  const { settings, models } = state.about;
  element("dials").append(
    ...AT_HAND.flatMap((name) => settings.filter((one) => one.name === name).map(makeControl)),
  );
  for (const group of new Set(settings.map((one) => one.group))) {
    const own = settings.filter((one) => one.group === group && !AT_HAND.includes(one.name));
    element("settings").append(make("h3", { textContent: group }), ...own.map(makeControl));
  }
  button("reset-all").onclick = () => edit({ settings: {} });

  const chooser = typed("model", HTMLSelectElement);
  chooser.append(...models.map((value) => make("option", { value, text: value })));
  chooser.onchange = () => {
    const model = chooser.value;
    inTurn("model", async () => {
      setText(element("model-about"), `Loading ${model}…`);
      await loadModel(model);
      edit({ model });
    });
  };
  watch(() => {
    const changed = Object.keys(state.draft.settings).filter(
      (name) => !AT_HAND.includes(name),
    ).length;
    setText(element("changed"), changed ? `${changed} changed` : "");
    chooser.value = state.draft.model;
    setText(element("model-about"), ABILITIES[state.draft.model] ?? "");
  });
}
