// Building the page. Strings become text nodes, so no name is ever read as markup.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function say(node, text) {
  node.textContent = text ?? "";
  node.hidden = !text;
}

export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const GREY = "#98a4b5";

const USUAL = new Map(Object.entries({
  anger: "#f0654f", boredom: "#b39a72", calm: "#6fd6d0", contempt: "#d9ddb0", disgust: "#3dbd85",
  fear: "#b58cf0", happiness: "#f5cf47", neutral: "#aab4c2", sadness: "#4f9cf0", surprise: "#f78fc4",
}));

// An emotion has one colour in every model. Other labels take the colours that are left.
export function palette(classes) {
  const spare = [...USUAL].filter(([name]) => !classes.includes(name)).map(([, colour]) => colour);
  const colours = new Map(
    classes.map((name, index) => [name, USUAL.get(name) ?? spare.shift() ?? `hsl(${index * 137.5} 60% 65%)`]),
  );
  return (name) => colours.get(name) ?? GREY;
}

export function coloured(node, colour) {
  node.style.setProperty("--colour", colour);
  return node;
}
