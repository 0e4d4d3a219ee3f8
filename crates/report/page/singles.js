import { chosenColumns, data } from "./data.js";
import { element } from "./elements.js";
/** @import { Facet, View } from "./data.js" */

/**
 * Shows the first of a section's single events that are in the selection, as far as they tell.
 * @param {HTMLElement} section
 * @param {View} view
 */
export function showSingles(section, view) {
  const columns = chosenColumns(view);
  const isWhole = columns.length === data.columns.length;
  const [since, until] = isWhole ? [-Infinity, Infinity] : [columns[0].times[0], columns[columns.length - 1].times[1]];
  const items = [...section.querySelectorAll("[data-scope]")];
  const chosen = items.filter((item) => {
    /** @type {{times: [number, number], keys: Partial<Record<Facet, string[]>>}} */
    const { times, keys } = JSON.parse(item.getAttribute("data-scope") ?? "");
    const passes = (/** @type {[Facet, number]} */ [facet, value]) => {
      const wanted = data.values[facet][value].key;
      const isOther = (/** @type {string} */ key) => data.values[facet].every((named) => named.key !== key);
      return keys[facet]?.some((key) => (wanted === null ? isOther(key) : key === wanted)) ?? true;
    };
    return times[1] >= since && times[0] <= until && [...view.filters].every(passes);
  });
  const shown = chosen.slice(0, Number(section.dataset.shown));
  for (const item of items) item.toggleAttribute("hidden", !shown.includes(item));
  const heading = section.children[0];
  heading.querySelector("small")?.remove();
  if (!isWhole || view.filters.size > 0) {
    heading.append(element("small", {}, `${chosen.length} of the ${items.length} in this page are in the selection`));
  }
}
