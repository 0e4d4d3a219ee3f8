import { drawChart, drawRange, listenToChart, rangeOf } from "./chart.js";
import { FACETS, chosenColumns, data, sumsBy, total } from "./data.js";
import { button, byId, element } from "./elements.js";
import { showSingles } from "./singles.js";
import { TABLES, table } from "./tables.js";
/** @import { Update, View } from "./data.js" */

/** @type {[number, number]} */
const WHOLE = [0, data.columns.length - 1];

/** @type {View} */
let current = { range: WHOLE, stacking: "event", filters: new Map(), opened: new Set() };

/** @type {Update} */
function change(changed) {
  const focused = document.activeElement?.id;
  current = { ...current, ...changed };
  if (changed.stacking || changed.filters) drawChart(current);
  drawRange(current.range);
  drawStackings();
  drawSelection();
  for (const section of document.querySelectorAll("section")) {
    const facet = TABLES.find(([, id]) => id === section.id)?.[0];
    if (facet) section.replaceChildren(section.children[0], ...table(facet, current, change));
    else if (section.querySelector("[data-scope]")) showSingles(section, current);
  }
  if (focused) (document.getElementById(focused) ?? byId("plot")).focus({ preventScroll: true });
}

function drawStackings() {
  const choices = FACETS.filter((facet) => facet !== "relation").map((stacking) =>
    button({ id: `by-${stacking}`, "aria-pressed": String(stacking === current.stacking) }, () => change({ stacking }), stacking),
  );
  byId("chart").children[0].replaceChildren("Active sessions by", ...choices);
}

function drawSelection() {
  const columns = chosenColumns(current);
  const covered = total(columns.map((column) => column.covered));
  const sessions = total(sumsBy(columns, current.filters, "event").map(([, sum]) => sum.micros)) / covered;
  const [used, queued, cores] = [0, 1, 2].map((at) => total(columns.map((column) => column.load[at] * column.covered)) / covered);
  const load = cores > 0 ? `, ${used.toFixed(2)} of ${Number(cores.toFixed(1))} cores used, ${queued.toFixed(2)} queued` : "";
  byId("summary").textContent = `${columns[0].labels[0]} to ${columns[columns.length - 1].labels[1]}: ${sessions.toFixed(2)} sessions${load}`;
  const chips = [...current.filters].map(([facet, value]) => {
    const filters = new Map([...current.filters].filter(([other]) => other !== facet));
    const label = `\u00d7 ${facet}: ${data.values[facet][value].label.slice(0, 200)}`;
    return button({ id: `clear-${facet}`, class: "chip", title: "Remove this filter" }, () => change({ filters }), label);
  });
  if (columns.length < data.columns.length) chips.unshift(button({ id: "whole" }, () => change({ range: WHOLE }), "Whole window"));
  const hint = element("small", {}, "Drag across the chart, or click a row.");
  byId("choices").replaceChildren(...(chips.length > 0 ? chips : [hint]));
}

const choices = element("span", { id: "choices", style: "display:contents" });
byId("chart").after(element("div", { id: "selection" }, element("span", { id: "summary", role: "status" }), choices));
for (const finding of byId("findings").querySelectorAll("li")) {
  const range = rangeOf(Number(finding.dataset.start), Number(finding.dataset.end));
  finding.children[0].append(button({}, () => change({ range }), "Show"));
}
for (const section of document.querySelectorAll("section")) {
  const follows = TABLES.some(([, id]) => id === section.id) || section.querySelector("[data-scope]");
  if (!follows) section.children[0].append(element("small", {}, "in the whole window"));
}
listenToChart(change);
change({ stacking: "event" });
