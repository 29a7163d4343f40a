// Starts the page. Each module draws its own part from the state.

import "./pictures.js";
import "./viewer.js";
import "./history.js";
import "./variations.js";
import "./shelf.js";
import { call } from "./api.js";
import { makeControls } from "./controls.js";
import { loadModel } from "./orders.js";
import { follow, inTurn } from "./running.js";
import { edit, state } from "./state.js";

await inTurn("model", async () => {
  state.about = await call("GET", "about");
  const { models } = state.about;
  const model = models.includes(state.draft.model) ? state.draft.model : models[0];
  await loadModel(model);
  makeControls();
  edit({ model });
});
follow();
