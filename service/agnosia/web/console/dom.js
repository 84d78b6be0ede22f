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

/** Wrap an action, so that its failure shows at the top of the page. */
export const reporting = (action) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  $("problem").hidden = true;
  try {
    await action(event);
  } catch (error) {
    document.dispatchEvent(new CustomEvent("problem", { detail: error }));
  }
};
