// Finding and making elements. Users' text only ever becomes textContent or an attribute.

/** @type {<T extends HTMLElement>(id: string, kind: new () => T) => T} */
export function typed(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page has no such element: ${id}`);
  return found;
}

/** @param {string} id */
export const element = (id) => typed(id, HTMLElement);
/** @param {string} id */
export const button = (id) => typed(id, HTMLButtonElement);
/** @param {string} id */
export const input = (id) => typed(id, HTMLInputElement);
/** @param {string} id */
export const image = (id) => typed(id, HTMLImageElement);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} [properties]
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  return made;
}

/** Only a change is written, so that a screen reader does not repeat it.
 * @type {(target: Element, text: string) => void} */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** A browser shows the old picture until the new one has come, so that one is dropped first.
 * @type {(target: HTMLImageElement, address: string) => void} */
export function setPicture(target, address) {
  target.hidden = !address;
  if ((target.getAttribute("src") ?? "") === address) return;
  target.removeAttribute("src");
  if (address) target.src = address;
}

/** Buttons are kept by key, so that focus and pictures survive a change.
 * @type {(container: HTMLElement, tiles: Tile[]) => void} */
export function showTiles(container, tiles) {
  const old = new Map([...container.querySelectorAll("button")].map((one) => [one.value, one]));
  const wanted = new Set(tiles.map((tile) => tile.key));
  for (const [key, one] of old) if (!wanted.has(key)) one.remove();
  tiles.forEach((tile, place) => {
    const one =
      old.get(tile.key) ?? make("button", { type: "button", value: tile.key, className: "tile" });
    const picture =
      one.querySelector("img") ?? one.appendChild(make("img", { alt: "", loading: "lazy" }));
    setPicture(picture, tile.picture);
    setText(one.querySelector("span") ?? one.appendChild(make("span")), tile.label);
    Object.assign(one, { title: tile.title, ariaLabel: tile.title, onclick: tile.choose });
    one.ariaCurrent = String(tile.current);
    one.classList.toggle("pictured", Boolean(tile.picture));
    if (container.children[place] !== one)
      container.insertBefore(one, container.children[place] ?? null);
  });
}
