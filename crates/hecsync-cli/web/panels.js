// The side panels. All that comes from the world is set as text, never as markup.

import { setText } from "./dom.js";
import { formatId } from "./frame.js";

/** @import {LegendEntry} from "./colours.js" */
/** @typedef {{name: string, fields: [string, string][]}} Component */
/** @typedef {{sourceId?: ?string, prefab: ?string, owner: ?number, parent: ?(string | bigint), components: Component[]}} Entity */
/** @typedef {{component: string, field: string, bits: number}} FieldBits */
/** @typedef {{name: string, value: string, kind?: "head" | "trait", share?: number}} Row */

/** @param {number} value @param {string} unit @returns {string} */
export function formatAmount(value, unit) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(value) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

/** @param {HTMLElement} parent @param {Row[]} rows */
function showRows(parent, rows) {
  while (parent.children.length > rows.length) parent.lastElementChild?.remove();
  while (parent.children.length < rows.length) {
    parent
      .appendChild(document.createElement("div"))
      .append(document.createElement("span"), document.createElement("span"));
  }
  rows.forEach(({ name, value, kind, share }, index) => {
    const row = /** @type {HTMLElement} */ (parent.children[index]);
    row.className = `row ${kind ?? ""}`;
    row.style.setProperty("--share", `${(share ?? 0) * 100}%`);
    setText(row.children[0], name);
    setText(row.children[1], value);
  });
}

/** A component with one unnamed field takes one row. @param {Component[]} components @returns {Row[]} */
function componentRows(components) {
  return components.flatMap(({ name, fields }) => [
    { name, value: fields.find(([path]) => !path)?.[1] ?? "", kind: "head" },
    ...fields.filter(([path]) => path).map(([path, value]) => ({ name: path, value })),
  ]);
}

/** @param {HTMLElement} parent @param {Component[]} components */
export function showComponents(parent, components) {
  showRows(parent, componentRows(components));
}

/** @param {HTMLElement} parent @param {bigint} id @param {?Entity} entity */
export function showEntity(parent, id, entity) {
  if (!entity) return showRows(parent, [{ name: "Not in view", value: "", kind: "trait" }]);
  const traits = Object.entries({
    "source id": entity.sourceId,
    "network id": formatId(id),
    prefab: entity.prefab,
    owner: entity.owner === null ? "server" : `connection ${entity.owner}`,
    parent: entity.parent === null ? null : `network id ${formatId(BigInt(entity.parent))}`,
  });
  /** @type {Row[]} */
  const rows = traits.flatMap(([name, value]) => (value ? [{ name, value, kind: "trait" }] : []));
  showRows(parent, [...rows, ...componentRows(entity.components)]);
}

/** @param {HTMLElement} parent @param {FieldBits[]} fields */
export function showBits(parent, fields) {
  const sum = (/** @type {FieldBits[]} */ some) => some.reduce((bits, field) => bits + field.bits, 0);
  const total = sum(fields);
  /** @param {string} name @param {number} bits @returns {Row} */
  const row = (name, bits) => {
    const share = bits / total;
    return { name, value: `${formatAmount(bits, "b")} · ${(share * 100).toFixed(1)}%`, share };
  };
  const groups = [...Map.groupBy(fields, (field) => field.component)].sort((a, b) => sum(b[1]) - sum(a[1]));
  showRows(
    parent,
    groups.flatMap(([name, own]) => [
      { ...row(name, sum(own)), kind: "head" },
      ...own
        .filter(({ field }) => own.length > 1 || !/^0?$/.test(field))
        .map(({ field, bits }) => row(field, bits)),
    ]),
  );
}

/** @param {HTMLElement} parent @param {LegendEntry[]} legend */
export function showLegend(parent, legend) {
  const key = JSON.stringify(legend);
  if (parent.dataset.key === key) return;
  parent.dataset.key = key;
  const entries = legend.map(({ label, colours, end }) => {
    const [entry, swatch] = [document.createElement("span"), document.createElement("i")];
    swatch.style.background = end === undefined ? colours[0] : `linear-gradient(90deg, ${colours})`;
    swatch.classList.toggle("ramp", end !== undefined);
    entry.append(...(end === undefined ? [swatch, label] : [label, swatch, end]));
    return entry;
  });
  parent.replaceChildren(...entries);
}
