/**
 * The data that the report embeds, and sums over it. Times are in microseconds.
 * @typedef {"event" | "statement" | "application" | "tag" | "blocker" | "relation"} Facet
 * @typedef {{key: string | null, label: string, type?: number, advice?: string | null}} Value
 * @typedef {object} Column
 * @property {[number, number]} times
 * @property {[string, string]} labels
 * @property {number} covered
 * @property {[number, number, number]} load Processes on a core and on the run queue, and cores.
 * @property {number[]} cells Threes of a row, its time, and its waits or else its executions.
 * @typedef {(number | null)[]} Row For each facet an index into its values, or null if it says nothing of this row.
 * @typedef {{rows: Row[], columns: Column[], values: Record<Facet, Value[]>}} Data
 * @typedef {{micros: number, count: number, byEvent: Map<number, {micros: number, count: number}>}} Sum
 * @typedef {object} View
 * @property {[number, number]} range The first and the last column that are chosen.
 * @property {Facet} stacking
 * @property {Map<Facet, number>} filters
 * @property {Set<string>} opened
 * @typedef {(change: Partial<View>) => void} Update
 */

/** @type {Facet[]} */
export const FACETS = ["event", "statement", "application", "tag", "blocker", "relation"];

/** @type {Data} */
export const data = JSON.parse(document.getElementById("data")?.textContent ?? "");

/** @param {Facet} facet */
export function isForWaits(facet) {
  return facet === "event" || facet === "blocker" || facet === "relation";
}

/** @param {number} event */
export function typeOf(event) {
  return data.values.event[event].type ?? 0;
}

/** @param {View} view */
export function chosenColumns(view) {
  return data.columns.slice(view.range[0], view.range[1] + 1);
}

/** @param {number[]} numbers */
export function total(numbers) {
  return numbers.reduce((sum, number) => sum + number, 0);
}

/**
 * Sums by the values of `facet`, heaviest first. An execution counts whichever of its waits the filters select.
 * @param {Column[]} columns
 * @param {Map<Facet, number>} filters
 * @param {Facet} facet
 * @returns {[number | null, Sum][]}
 */
export function sumsBy(columns, filters, facet) {
  /** @type {Map<number | null, Sum>} */
  const sums = new Map();
  const place = FACETS.indexOf(facet);
  const conditions = [...filters].map(([name, value]) => ({ at: FACETS.indexOf(name), value, onWaits: isForWaits(name) }));
  for (const { cells } of columns) {
    for (let at = 0; at < cells.length; at += 3) {
      const [row, micros, count] = [data.rows[cells[at]], cells[at + 1], cells[at + 2]];
      const failed = conditions.filter((condition) => row[condition.at] !== condition.value);
      if (failed.some((condition) => !condition.onWaits)) continue;
      const event = row[0] ?? 0;
      const sum = sums.get(row[place]) ?? { micros: 0, count: 0, byEvent: new Map() };
      sums.set(row[place], sum);
      const waits = typeOf(event) === 0 ? 0 : count;
      if (!isForWaits(facet)) sum.count += count - waits;
      if (failed.length > 0) continue;
      if (isForWaits(facet)) sum.count += waits;
      sum.micros += micros;
      const known = sum.byEvent.get(event) ?? { micros: 0, count: 0 };
      sum.byEvent.set(event, { micros: known.micros + micros, count: known.count + waits });
    }
  }
  return [...sums].filter(([, sum]) => sum.micros > 0 || (isForWaits(facet) && sum.count > 0)).sort(([, one], [, other]) => other.micros - one.micros);
}
