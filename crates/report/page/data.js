/**
 * The data that the report embeds, and sums over it. Times are in microseconds.
 * @typedef {"event" | "query" | "application" | "tag" | "blocker" | "relation"} Facet
 * @typedef {{key: string | null, label: string, type?: number, advice?: string | null}} Value
 * @typedef {object} Column
 * @property {[number, number]} times
 * @property {[string, string]} labels
 * @property {number} covered
 * @property {[number, number, number]} load Processes on a core and on the run queue, and cores.
 * @property {number[]} cells Threes of a row, its time, and its waits or else its executions.
 * @typedef {(number | null)[]} Row For each facet an index into its values, or null if it says nothing of this row. Then its table's index.
 * @typedef {{facets: Facet[], isComplete: boolean}} Table One that is not complete has only its heaviest rows.
 * @typedef {{event: number, value: number | null, micros: number, count: number}} Found
 * @typedef {{tables: Table[], rows: Row[], columns: Column[], values: Record<Facet, Value[]>}} Data
 * @typedef {{micros: number, count: number, byEvent: Map<number, {micros: number, count: number}>}} Sum
 * @typedef {object} View
 * @property {[number, number]} range The first and the last column that are chosen.
 * @property {Facet} stacking
 * @property {Map<Facet, number>} filters
 * @property {Set<string>} opened
 * @typedef {(change: Partial<View>) => void} Update
 */

/** @type {Facet[]} */
export const FACETS = ["event", "query", "application", "tag", "blocker", "relation"];

/** @type {Data} */
export const data = JSON.parse(document.getElementById("data")?.textContent ?? "");

const LOCK_TYPE = 2;

/** @param {Facet} facet */
function isForLocks(facet) {
  return facet === "blocker" || facet === "relation";
}

/** @param {Facet} facet */
export function isForWaits(facet) {
  return facet === "event" || isForLocks(facet);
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
 * The cells that meet the conditions, of lock waits or else of all other events. They come from the first table that has
 * the conditions' facets and `by`, and there are none if no table has.
 * @param {Column[]} columns
 * @param {[Facet, number][]} conditions
 * @param {Facet | null} by
 * @param {boolean} ofLocks
 */
function scan(columns, conditions, by, ofLocks) {
  const needed = [...conditions.map(([facet]) => facet), ...(by === null ? [] : [by])];
  const table = data.tables.findIndex(({ facets }) => needed.every((facet) => facets.includes(facet)));
  /** @type {Found[]} */
  const found = [];
  for (const { cells } of columns) {
    for (let at = 0; at < cells.length; at += 3) {
      const row = data.rows[cells[at]];
      const event = row[0] ?? 0;
      if (row[FACETS.length] !== table || (typeOf(event) === LOCK_TYPE) !== ofLocks) continue;
      if (conditions.some(([facet, value]) => row[FACETS.indexOf(facet)] !== value)) continue;
      found.push({ event, value: by === null ? null : row[FACETS.indexOf(by)], micros: cells[at + 1], count: cells[at + 2] });
    }
  }
  return { found, isComplete: data.tables[table]?.isComplete ?? false };
}

/**
 * For each event, what the conditions can have selected beyond `found`. Each condition by itself gives a limit to that, and
 * so does a complete table of them all.
 * @param {Column[]} columns
 * @param {[Facet, number][]} conditions
 * @param {boolean} ofLocks
 * @param {Found[]} found
 * @returns {Found[]}
 */
function remainders(columns, conditions, ofLocks, found) {
  const limits = conditions.map((condition) => scan(columns, [condition], null, ofLocks).found);
  const together = scan(columns, conditions, null, ofLocks);
  if (together.isComplete) limits.push(together.found);
  return [...new Set(limits[0].map(({ event }) => event))].map((event) => {
    const rest = (/** @type {"micros" | "count"} */ part) => {
      const sum = (/** @type {Found[]} */ cells) => total(cells.filter((cell) => cell.event === event).map((cell) => cell[part]));
      return Math.max(0, Math.min(...limits.map(sum)) - sum(found));
    };
    return { event, value: null, micros: rest("micros"), count: rest("count") };
  });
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
  for (const ofLocks of [true, false]) {
    const applies = (/** @type {Facet} */ name) => name !== "event" && (ofLocks || !isForLocks(name));
    const conditions = [...filters].filter(([name]) => applies(name));
    const { found, isComplete } = scan(columns, conditions, applies(facet) ? facet : null, ofLocks);
    const add = (/** @type {number | null} */ value, /** @type {Found} */ { event, micros, count }) => {
      const sum = sums.get(value) ?? { micros: 0, count: 0, byEvent: new Map() };
      sums.set(value, sum);
      const waits = typeOf(event) === 0 ? 0 : count;
      if (!isForWaits(facet)) sum.count += count - waits;
      if ([...filters].some(([name, wanted]) => (name === "event" ? wanted !== event : !applies(name)))) return;
      if (isForWaits(facet)) sum.count += waits;
      sum.micros += micros;
      const known = sum.byEvent.get(event) ?? { micros: 0, count: 0 };
      sum.byEvent.set(event, { micros: known.micros + micros, count: known.count + waits });
    };
    for (const cell of found) add(facet === "event" ? cell.event : cell.value, cell);
    const others = facet === "event" || applies(facet) ? data.values[facet].length - 1 : null;
    for (const cell of isComplete ? [] : remainders(columns, conditions, ofLocks, found)) add(others, cell);
  }
  return [...sums].filter(([, sum]) => sum.micros > 0 || (isForWaits(facet) && sum.count > 0)).sort(([, one], [, other]) => other.micros - one.micros);
}
