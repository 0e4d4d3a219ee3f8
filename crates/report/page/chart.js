import { data, sumsBy, total, typeOf } from "./data.js";
import { byId, element, swatch } from "./elements.js";
/** @import { Update, View } from "./data.js" */

const SERIES = 8;
const START = Math.min(...data.columns.map((column) => column.times[0]));
const LENGTH = Math.max(...data.columns.map((column) => column.times[1])) - START;

/** @param {number} time */
function across(time) {
  return (100 * (time - START)) / LENGTH;
}

/**
 * From the bottom up. Events keep their type's colour, and the lightest values of any other facet are one.
 * @param {View} view
 * @returns {{values: (number | null)[], label: string, colour: string}[]}
 */
function layers({ filters, stacking }) {
  const ranked = sumsBy(data.columns, filters, stacking);
  const values = data.values[stacking];
  if (stacking === "event") {
    const events = ranked.map(([event]) => event ?? 0).sort((one, other) => typeOf(one) - typeOf(other));
    return events.map((event, at) => {
      const shade = Math.min(2, at - events.findIndex((first) => typeOf(first) === typeOf(event)));
      return { values: [event], label: values[event].label, colour: `type${typeOf(event)} shade${shade}` };
    });
  }
  const all = ranked.map(([value]) => value);
  const named = all.flatMap((value) => (value === null || values[value].key === null ? [] : [value])).slice(0, SERIES);
  const rest = all.filter((value) => value === null || !named.includes(value));
  const label = stacking === "blocker" ? "(others, and not blocked)" : "(others)";
  return [
    ...named.map((value, at) => ({ values: [value], label: values[value].label, colour: `series${at}` })),
    ...(rest.length > 0 ? [{ values: rest, label, colour: "rest" }] : []),
  ];
}

/**
 * Draws the scale, and gives the height of a number of sessions on it.
 * @param {number} busiest
 */
function drawLevels(busiest) {
  const cores = Math.max(...data.columns.map((column) => column.load[2]));
  const highest = cores <= 4 * busiest ? Math.max(busiest, cores * 1.05) : busiest;
  const decade = 10 ** Math.floor(Math.log10(highest / 4));
  const step = decade * ([1, 2, 5].find((factor) => factor * decade >= highest / 4) ?? 10);
  const steps = Math.ceil(highest / step);
  const down = (/** @type {number} */ sessions) => 100 - (100 * sessions) / (step * steps);
  const line = (/** @type {number} */ level, /** @type {string} */ label, kind = "") =>
    element("div", { class: kind, style: `top:${down(level)}%` }, element("span", {}, label));
  byId("levels").replaceChildren(
    ...Array.from({ length: steps + 1 }, (_, at) => line(at * step, String(Number((at * step).toPrecision(3))))),
    ...(cores > 0 && down(cores) >= 0 ? [line(cores, `cores: ${Number(cores.toFixed(1))}`, "cores")] : []),
  );
  return down;
}

/** @param {View} view */
export function drawChart(view) {
  const stack = layers(view);
  const heights = data.columns.map((column) => {
    const sums = new Map(sumsBy([column], view.filters, view.stacking));
    return stack.map(({ values }) => total(values.map((value) => sums.get(value)?.micros ?? 0)) / (column.covered || 1));
  });
  const down = drawLevels(Math.max(0.01, ...heights.map(total)));
  const areas = stack.map(({ label, colour }, layer) => {
    const bars = data.columns.map(({ times: [start, end] }, at) => {
      const [low, high] = [layer, layer + 1].map((below) => down(total(heights[at].slice(0, below))));
      return high < low ? `M${across(start)} ${low}V${high}H${across(end)}V${low}Z` : "";
    });
    const [path, title] = ["path", "title"].map((name) => document.createElementNS(byId("areas").namespaceURI, name));
    path.setAttribute("class", colour);
    path.setAttribute("d", bars.join(""));
    title.textContent = label.slice(0, 200);
    path.append(title);
    return path;
  });
  byId("areas").replaceChildren(...areas);
  const visible = stack.filter((_, layer) => heights.some((column) => down(column[layer]) < 99));
  byId("legend").replaceChildren(...visible.map(({ label, colour }) => element("li", {}, swatch(colour), label)));
}

/** @param {[number, number]} range */
export function drawRange([first, last]) {
  byId("before").style.cssText = `left:0;width:${across(data.columns[first].times[0])}%`;
  byId("after").style.cssText = `right:0;left:${across(data.columns[last].times[1])}%`;
}

/**
 * The columns that overlap these times.
 * @param {number} start
 * @param {number} end
 * @returns {[number, number]}
 */
export function rangeOf(start, end) {
  const last = Math.max(0, data.columns.findLastIndex((column) => column.times[0] < end));
  const first = data.columns.findIndex((column) => column.times[1] > start);
  return [first < 0 ? last : Math.min(first, last), last];
}

/** @param {Update} update */
export function listenToChart(update) {
  const plot = byId("plot");
  const lastColumn = data.columns.length - 1;
  let [anchor, edge] = [-1, -1];
  /** @returns {[number, number]} */
  const range = () => [Math.min(anchor, edge), Math.max(anchor, edge)];
  const under = (/** @type {PointerEvent} */ event) => {
    const { left, width } = plot.getBoundingClientRect();
    const time = START + (LENGTH * (event.clientX - left)) / width;
    return rangeOf(time, time)[1];
  };
  plot.tabIndex = 0;
  plot.setAttribute("role", "application");
  plot.setAttribute("aria-label", "Chart. Arrow keys choose a time, with Shift a longer one, and Escape all of it.");
  plot.append(element("div", { id: "before", class: "veil" }), element("div", { id: "after", class: "veil" }));
  plot.addEventListener("pointerdown", (event) => {
    plot.setPointerCapture(event.pointerId);
    anchor = edge = under(event);
  });
  plot.addEventListener("pointermove", (event) => {
    if (!plot.hasPointerCapture(event.pointerId)) return;
    edge = under(event);
    drawRange(range());
  });
  plot.addEventListener("pointerup", () => anchor >= 0 && update({ range: range() }));
  plot.addEventListener("pointercancel", () => update({}));
  plot.addEventListener("keydown", (event) => {
    if (event.key === "Escape") update({ range: [0, lastColumn] });
    const target = { ArrowLeft: edge - 1, ArrowRight: edge + 1, PageUp: edge - 10, PageDown: edge + 10, Home: 0, End: lastColumn }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    edge = Math.max(0, Math.min(lastColumn, target));
    if (!event.shiftKey || anchor < 0) anchor = edge;
    update({ range: range() });
  });
}
