// Paths are relative, so the console also works behind a proxy that adds a prefix.

export const UNREACHABLE = "The server cannot be reached.";
const BROKE_OFF = "The upload broke off. The file may be too large, or may have moved.";
export const [ADMIN_TOKEN, API_KEY] = ["admin token", "API key"];

/** The two secrets are kept apart, so that a mistake in one never costs the other. */
export const secrets = {
  get: (kind) => sessionStorage.getItem(`agnosia ${kind}`),
  set: (kind, value) => sessionStorage.setItem(`agnosia ${kind}`, value),
  forget: (kind) => sessionStorage.removeItem(`agnosia ${kind}`),
};

/** The model that `?model=` names. Without one, the server's first answers. */
export const chosenModel = new URLSearchParams(location.search).get("model");

/** Turn a route of the first model into the same route of the chosen one. */
function ofChosenModel(path) {
  if (chosenModel === null || path === "models") return path;
  const named = `models/${encodeURIComponent(chosenModel)}`;
  if (path.startsWith("admin/")) return `admin/${named}${path.slice("admin".length)}`;
  return path === "model" ? named : `${named}/${path}`;
}

/**
 * Resolve to the answer's JSON, or with `blob` its file. Only XMLHttpRequest reports uploads.
 * An error has the answer's `status`, or 0 without one. `wrong` names a secret that was refused.
 */
export function call(path, { body, json, blob, progress } = {}) {
  const admin = path.startsWith("admin/");
  const sent = (admin ? [ADMIN_TOKEN, API_KEY] : [API_KEY, ADMIN_TOKEN]).find(secrets.get);
  return new Promise((resolve, reject) => {
    const fail = (message, status) => {
      const refused = status === 401 && !(admin && sent === API_KEY);
      reject(Object.assign(new Error(message), { status, wrong: refused ? sent : undefined }));
    };
    const request = new XMLHttpRequest();
    request.open(body || json ? "POST" : "GET", ofChosenModel(path));
    request.responseType = "blob";
    if (sent) {
      const bytes = new TextEncoder().encode(secrets.get(sent));
      request.setRequestHeader("Authorization", `Bearer ${String.fromCharCode(...bytes)}`);
    }
    if (json) request.setRequestHeader("Content-Type", "application/json");
    if (progress) request.upload.onprogress = (event) => progress(event.loaded / event.total);
    request.onerror = async () => {
      const answers = body && (await fetch("health/live").catch(() => null))?.ok;
      fail(answers ? BROKE_OFF : UNREACHABLE, 0);
    };
    request.onload = async () => {
      const { status, response } = request;
      if (blob && status < 400) return resolve(response);
      const answer = await new Response(response).json().catch(() => null);
      if (answer && status < 400) return resolve(answer);
      fail(answer?.error ?? `The server answered with the error ${status}. Try again.`, status);
    };
    request.send(json ? JSON.stringify(json) : body);
  });
}
