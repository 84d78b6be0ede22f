// Paths are relative, so the console also works behind a proxy that adds a prefix.

export const token = {
  get: () => sessionStorage.getItem("agnosia-token"),
  set: (value) => sessionStorage.setItem("agnosia-token", value),
  forget: () => sessionStorage.removeItem("agnosia-token"),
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

/** Resolve to the answer's JSON, or with `blob` its file. Only XMLHttpRequest reports uploads. */
export function call(path, { body, json, blob, progress } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(body || json ? "POST" : "GET", ofChosenModel(path));
    request.responseType = "blob";
    if (token.get()) {
      const bytes = new TextEncoder().encode(token.get());
      request.setRequestHeader("Authorization", `Bearer ${String.fromCharCode(...bytes)}`);
    }
    if (json) request.setRequestHeader("Content-Type", "application/json");
    if (progress) request.upload.onprogress = (event) => progress(event.loaded / event.total);
    request.onerror = () =>
      reject(new Error("The server cannot be reached, or refused so large a file."));
    request.onload = async () => {
      const { status, response } = request;
      if (blob && status < 400) return resolve(response);
      const answer = await new Response(response).json().catch(() => null);
      if (answer && status < 400) return resolve(answer);
      reject(
        Object.assign(new Error(answer?.error ?? `The server answered ${status}.`), {
          status,
          path,
        }),
      );
    };
    request.send(json ? JSON.stringify(json) : body);
  });
}
