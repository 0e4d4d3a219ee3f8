/**
 * Strings become text, never markup.
 * @param {string} name
 * @param {Record<string, string>} attributes
 * @param {(Node | string)[]} children
 */
export function element(name, attributes = {}, ...children) {
  const made = document.createElement(name);
  for (const [attribute, value] of Object.entries(attributes)) made.setAttribute(attribute, value);
  made.append(...children);
  return made;
}

/**
 * @param {Record<string, string>} attributes Its `id` lets it keep the focus when it is made again.
 * @param {() => void} act
 * @param {(Node | string)[]} children
 */
export function button(attributes, act, ...children) {
  const made = element("button", { type: "button", ...attributes }, ...children);
  made.addEventListener("click", (event) => {
    event.stopPropagation();
    act();
  });
  return made;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} colour */
export function swatch(colour) {
  return element("span", { class: `swatch ${colour}` });
}

/** @param {number} micros */
export function duration(micros) {
  if (micros < 1e3) return `${Math.round(micros)} us`;
  /** @type {[number, number, string][]} */
  const units = [[1e6, 1e3, "ms"], [6e8, 1e6, "s"], [3.6e10, 6e7, "min"]];
  const [, size, unit] = units.find(([limit]) => micros < limit) ?? [0, 3.6e9, "h"];
  const value = micros / size;
  return `${value.toFixed(Number(value < 9.995) + Number(value < 99.95))} ${unit}`;
}
