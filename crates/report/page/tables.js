import { chosenColumns, data, isForWaits, sumsBy, total, typeOf } from "./data.js";
import { button, duration, element, swatch } from "./elements.js";
/** @import { Facet, Sum, Update, View } from "./data.js" */

const ROWS = 10;

/**
 * The tables that follow the selection, with the ids of the sections that they replace.
 * @type {[Facet, string][]}
 */
export const TABLES = [
  ["blocker", "blockers"],
  ["relation", "relations"],
  ["event", "events"],
  ["query", "statements"],
  ["application", "applications"],
  ["tag", "tags"],
];

/**
 * @param {Facet} facet
 * @param {View} view
 * @param {Update} update
 */
export function table(facet, view, update) {
  const columns = chosenColumns(view);
  const covered = total(columns.map((column) => column.covered));
  const sums = sumsBy(columns, view.filters, facet).flatMap(([value, sum]) => (value === null ? [] : [{ value, sum }]));
  if (sums.length === 0) return [element("small", {}, "None in this selection.")];
  const all = total(sums.map(({ sum }) => sum.micros));
  const isWhole = view.opened.has(facet);
  const rows = sums.slice(0, isWhole ? undefined : ROWS).map(({ value, sum }) => {
    const figures = [
      element("td", {}, bar(sum, sums[0].sum.micros || 1)),
      figure((sum.micros / covered).toFixed(2)),
      figure(`${((100 * sum.micros) / (all || 1)).toFixed(1)}%`, "optional"),
      figure(duration(sum.micros), "optional"),
      figure(sum.count > 0 ? sum.count.toLocaleString("en") : "", "optional"),
      figure(sum.count > 0 ? duration(sum.micros / sum.count) : "", "optional"),
    ];
    return row(facet, value, sum, figures, view, update);
  });
  const heading = (/** @type {string} */ label) => element("th", { class: "number optional" }, label);
  const head = element(
    "tr",
    {},
    element("th", {}, facet[0].toUpperCase() + facet.slice(1)),
    element("th", { "aria-label": "By wait type" }),
    element("th", { class: "number" }, "Sessions"),
    ...["Share", "Time", isForWaits(facet) ? "Waits" : "Runs", "Mean"].map(heading),
  );
  const more = button({ id: `more-${facet}` }, () => update({ opened: toggled(view.opened, facet) }), isWhole ? "Fewer" : "More");
  return [element("table", { class: "live" }, element("thead", {}, head), ...rows), ...(sums.length > ROWS ? [more] : [])];
}

/**
 * @param {Facet} facet
 * @param {number} value
 * @param {Sum} sum
 * @param {HTMLElement[]} figures
 * @param {View} view
 * @param {Update} update
 */
function row(facet, value, sum, figures, view, update) {
  const { label, type } = data.values[facet][value];
  const id = `${facet}-${value}`;
  const [isFiltered, isOpen] = [view.filters.get(facet) === value, view.opened.has(id)];
  const filter = () => {
    const filters = new Map(view.filters).set(facet, value);
    if (isFiltered) filters.delete(facet);
    update({ filters });
  };
  const open = () => update({ opened: toggled(view.opened, id) });
  const name = element(
    "div",
    {},
    button({ id: `open-${id}`, "aria-expanded": String(isOpen), "aria-label": "Details" }, open),
    button(
      { id: `filter-${id}`, "aria-pressed": String(isFiltered), title: "Show only this" },
      filter,
      ...(type === undefined ? [] : [swatch(`type${type}`)]),
      isQuery(facet) ? element("code", {}, label.slice(0, 200)) : label,
    ),
  );
  const line = element("tr", {}, element("td", {}, name), ...figures);
  line.addEventListener("click", filter);
  return element("tbody", {}, line, ...(isOpen ? [details(facet, value, sum)] : []));
}

/**
 * @param {Facet} facet
 * @param {number} value
 * @param {Sum} sum
 */
function details(facet, value, sum) {
  const { key, label, advice } = data.values[facet][value];
  const waits = [...sum.byEvent].filter(([, { micros, count }]) => micros + count > 0).sort(([, one], [, other]) => other.micros - one.micros);
  const items = waits.map(([event, { micros, count }]) => {
    const calls = count > 0 ? `, waits: ${count.toLocaleString("en")}` : "";
    return element("li", {}, swatch(`type${typeOf(event)}`), `${data.values.event[event].label}: ${duration(micros)}${calls}`);
  });
  const text = facet === "event" ? (advice ?? "") : element("code", {}, label);
  const id = isQuery(facet) && key !== null ? `Query key ${key}` : "";
  return element("tr", {}, element("td", { class: "remark", colspan: "7" }, text, element("ul", {}, ...items), id));
}

/**
 * @param {Sum} sum
 * @param {number} longest
 */
function bar(sum, longest) {
  const parts = [...sum.byEvent].sort(([one], [other]) => typeOf(one) - typeOf(other));
  const spans = parts.map(([event, { micros }]) =>
    element("span", { class: `type${typeOf(event)}`, style: `width:${(100 * micros) / longest}%`, title: data.values.event[event].label }),
  );
  return element("div", { class: "bar" }, ...spans);
}

/** @param {string} text */
function figure(text, kind = "") {
  return element("td", { class: `number ${kind}` }, text);
}

/** @param {Facet} facet */
function isQuery(facet) {
  return facet === "query" || facet === "blocker";
}

/**
 * @param {Set<string>} set
 * @param {string} item
 */
function toggled(set, item) {
  const copy = new Set(set);
  if (!copy.delete(item)) copy.add(item);
  return copy;
}
