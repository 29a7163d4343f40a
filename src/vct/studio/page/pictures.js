// Your pictures and the reference: dropped, pasted or picked.

import { conceptAddress, pictureAddress, upload } from "./api.js";
import { button, element, image, input, make, setPicture, setText, showTiles } from "./dom.js";
import { openMask } from "./masking.js";
import { currentContent } from "./orders.js";
import { inTurn } from "./running.js";
import { edit, state, watch } from "./state.js";

const EXAMPLES = ["astronaut", "chelsea", "coffee", "rocket"];
const SIDE = 320;

/** What cannot be read is reported, and replaces nothing.
 * @type {(role: Role, files: File[]) => Promise<unknown>} */
const take = (role, files) =>
  inTurn(role, async () => {
    /** @type {Input[]} */
    const taken = [];
    const failures = [];
    for (const file of role === "content" ? files : files.slice(0, 1)) {
      try {
        taken.push(await upload(file, file.name));
      } catch (error) {
        failures.push(error instanceof Error ? error.message : error);
      }
    }
    if (taken.length)
      edit(
        role === "content"
          ? { contents: taken, current: 0 }
          : { reference: taken[0], concept: null },
      );
    if (failures.length) throw new Error(failures.join("; "));
  });

/** @param {string} name */
async function example(name) {
  return upload(await (await fetch(`/examples/${name}.jpg`)).blob(), `${name}.jpg`);
}

for (const name of EXAMPLES) {
  const onclick = () =>
    inTurn("content", async () => {
      const [content, reference] = [await example(name), await example("starry_night")];
      edit({ contents: [content], current: 0, reference, concept: null });
    });
  element("examples").append(
    make("button", { type: "button", className: "small", textContent: name, onclick }),
  );
}

/** @type {Role[]} */
const ROLES = ["content", "reference"];
for (const role of ROLES) {
  const [zone, chooser] = [element(`${role}-zone`), input(`${role}-file`)];
  button(`${role}-pick`).onclick = () => chooser.click();
  button(`${role}-area`).onclick = () => openMask(role);
  chooser.onchange = () => {
    take(role, [...(chooser.files ?? [])]);
    chooser.value = "";
  };
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = zone.ondrop = () => zone.classList.remove("over");
}

/** The slot that it was aimed at; else the reference, if only that is missing.
 * @type {(target: EventTarget | null) => Role} */
function roleAt(target) {
  const aimed = ROLES.find(
    (role) => target instanceof Node && element(`${role}-zone`).contains(target),
  );
  const lacksReference = currentContent() && !(state.draft.reference || state.draft.concept);
  return aimed ?? (lacksReference ? "reference" : "content");
}

document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  take(roleAt(event.target), [...(event.dataTransfer?.files ?? [])]);
};
document.onpaste = (event) => {
  const files = [...(event.clipboardData?.files ?? [])];
  if (files.length) take(roleAt(document.activeElement), files);
};

watch(() => {
  const { contents, current, reference, concept } = state.draft;
  for (const role of ROLES) {
    const [own, saved] = role === "content" ? [currentContent(), null] : [reference, concept];
    const onShelf = state.shelf.find((entry) => entry.id === saved?.id);
    const thumbnail = onShelf ? conceptAddress(onShelf, "thumbnail") : "";
    setPicture(image(`${role}-image`), own ? pictureAddress(own.id, SIDE) : thumbnail);
    setPicture(image(`${role}-mask`), own?.mask ? pictureAddress(own.mask, SIDE) : "");
    const label = own?.name ?? (saved ? `Concept: ${(onShelf ?? saved).name}` : "");
    const slot = button(`${role}-pick`);
    slot.classList.toggle("filled", Boolean(label));
    setText(slot.lastElementChild ?? slot, label || "Drop, paste or choose");
    button(`${role}-area`).disabled = !own;
    setText(button(`${role}-area`), own?.mask ? "Change the area" : "Select an area");
  }
  const tiles = contents.map((content, place) => ({
    key: `${place} ${content.id}`,
    picture: pictureAddress(content.id, SIDE),
    label: "",
    title: content.name,
    current: place === current,
    choose: () => edit({ current: place }),
  }));
  showTiles(element("contents"), tiles.length > 1 ? tiles : []);
});
