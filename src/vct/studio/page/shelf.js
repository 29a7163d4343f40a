// Saved concepts: use, save, rename, remove, import and export.

import { call, conceptAddress, send } from "./api.js";
import { button, element, input, make, showTiles } from "./dom.js";
import { source } from "./orders.js";
import { inTurn, refresh } from "./running.js";
import { attempt, edit, state, watch } from "./state.js";

const [name, chooser, files] = [
  input("concept-name"),
  input("concept-file"),
  element("concept-files"),
];
const chosen = () => state.shelf.find((entry) => entry.id === state.draft.concept?.id);
const pathOfChosen = () => `shelf/${encodeURIComponent(chosen()?.id ?? "")}`;

/** @param {() => Promise<unknown>} change */
const changeShelf = (change) => attempt("shelf", () => change().then(refresh));

button("concept-save").onclick = () =>
  inTurn("shelf", async () => {
    const { reference, concept } = state.draft;
    if (!(reference || concept)) throw new Error("add a reference first");
    const label = name.value || (reference ?? concept)?.name.replace(/\.\w+$/, "");
    changeShelf(() => call("POST", "shelf", { ...source(), name: label })); // learning holds nothing up
  });
button("concept-rename").onclick = () =>
  changeShelf(() => call("PATCH", pathOfChosen(), { name: name.value }));
button("concept-remove").onclick = () => {
  if (confirm(`Remove "${chosen()?.name}" from the shelf?`))
    changeShelf(() => send("DELETE", pathOfChosen()));
};
button("concept-import").onclick = () => chooser.click();
chooser.onchange = () => {
  for (const file of chooser.files ?? []) {
    changeShelf(() => call("POST", `shelf/import?name=${encodeURIComponent(file.name)}`, file));
  }
  chooser.value = "";
};

/** @param {ShelfEntry} entry */
function listFiles(entry) {
  const holds = entry.holds_reference ? "; it holds the reference picture" : "";
  const uses = [
    ["concept", `for vct${holds}`],
    ...entry.exports.map((part) => [part, "for diffusers, A1111 and ComfyUI"]),
  ];
  return uses.map(([part, use]) => {
    const item = make("li");
    item.append(
      make("a", { href: conceptAddress(entry, part), download: "", text: `The ${part} file` }),
      `, ${use}`,
    );
    return item;
  });
}

watch(() => {
  const [own, family] = [chosen(), state.models[state.draft.model]?.family];
  const tiles = state.shelf.map((entry) => ({
    key: entry.id,
    picture: conceptAddress(entry, "thumbnail"),
    label: entry.name,
    title:
      (entry.family ?? family) === family ? entry.name : `${entry.name}, for ${entry.family} only`,
    current: entry === own,
    choose: () => {
      name.value = entry.name;
      edit({ concept: { id: entry.id, name: entry.name }, reference: null });
    },
  }));
  showTiles(element("shelf"), tiles);
  button("concept-rename").disabled = button("concept-remove").disabled = !own;
  if (files.dataset.of !== (own?.id ?? "")) files.replaceChildren(...(own ? listFiles(own) : []));
  files.dataset.of = own?.id ?? "";
});
