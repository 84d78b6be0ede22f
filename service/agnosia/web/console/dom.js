// Every name reaches the page through `append` or an attribute, so it stays text.

export const $ = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const tile = (figure, caption) =>
  html("p", {}, html("b", {}, figure), html("span", {}, caption));

export const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 4 });
export const count = (value, one, many = `${one}s`) =>
  `${value.toLocaleString("en")} ${value === 1 ? one : many}`;
export const length = (share) => `${100 * share}%`;

export function percent(share) {
  if (share == null) return "–";
  return share.toLocaleString("en", {
    style: "percent",
    maximumFractionDigits: share < 0.1 ? 2 : 1,
  });
}

/** Set a text only if it differs, so that a selection stays and no status is read out again. */
export function say(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Unlike `disabled`, this leaves the focus on the button. Its handler must check `isEnabled`. */
export const enable = (button, enabled) => button.setAttribute("aria-disabled", !enabled);
export const isEnabled = (button) => button.getAttribute("aria-disabled") !== "true";

const keys = new WeakMap();

/** Give `parent` one child for each item. A child that stays keeps its focus and its picture. */
export function keyedChildren(parent, items, { key, create, update }) {
  const wanted = new Set(items.map(key));
  for (const child of [...parent.children]) if (!wanted.has(keys.get(child))) child.remove();
  const existing = new Map([...parent.children].map((child) => [keys.get(child), child]));
  let next = parent.firstElementChild;
  for (const item of items) {
    const child = existing.get(key(item)) ?? create(item);
    keys.set(child, key(item));
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
    update?.(child, item);
  }
}

export const report = (error) =>
  document.dispatchEvent(new CustomEvent("problem", { detail: error }));

/** Wrap what the user does, so that its failure shows at the top of the page. */
export const reporting = (action) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  $("problem").hidden = true;
  try {
    await action(event);
  } catch (error) {
    report(error);
  }
};

let changing = false;

/** Wrap a change on the server. One runs at a time, and a double click counts once. */
export const once = (action) => (event) => {
  if (event?.type === "submit") event.preventDefault();
  if (changing) return;
  changing = true;
  return reporting(action)(event).finally(() => (changing = false));
};

// By a second click or a held key's repeat, a button may stand for other images or revisions.
function ignoreRepeat(event) {
  const repeated = event.detail > 1 || (event.repeat && event.key === "Enter");
  if (!repeated || !event.target.closest("[data-once]")) return;
  event.preventDefault();
  event.stopPropagation();
}
addEventListener("click", ignoreRepeat, { capture: true });
addEventListener("keydown", ignoreRepeat, { capture: true });
