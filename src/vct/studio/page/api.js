// Calls to the studio's HTTP API. Each failure is an Error with a sentence to show.

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body] a file as it is, or anything else as JSON
 */
export async function send(method, path, body) {
  const isJson = body && !(body instanceof Blob);
  const response = await fetch(`/api/${path}`, {
    method,
    headers: isJson ? { "Content-Type": "application/json" } : {},
    body: isJson ? JSON.stringify(body) : body,
  }).catch(() => {
    throw new Error("the studio does not answer");
  });
  if (response.status === 401) location.assign("/login.html");
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: response.statusText }));
  throw new Error(problem.detail);
}

/** @type {(method: string, path: string, body?: object) => Promise<any>} */
export const call = async (method, path, body) => (await send(method, path, body)).json();

/** @type {(file: Blob, name: string) => Promise<Input>} */
export async function upload(file, name) {
  const { id } = await call("POST", `pictures?name=${encodeURIComponent(name)}`, file);
  return { id, name, mask: null };
}

/** @type {(id: string, side?: number) => string} */
export const pictureAddress = (id, side) => `/api/pictures/${id}${side ? `?side=${side}` : ""}`;

/** @type {(job: Job, side?: number) => string} */
export const resultAddress = (job, side) =>
  `/api/jobs/${job.id}/picture${side ? `?side=${side}` : ""}`;

/** @type {(concept: SavedConcept, part: string) => string} */
export const conceptAddress = (concept, part) =>
  `/api/shelf/${encodeURIComponent(concept.id)}/${part}`;
