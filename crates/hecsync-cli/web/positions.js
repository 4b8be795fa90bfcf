// Reads positions and values from a client, whatever its protocol.

/** @import {Client, Protocol, Value} from "./js/types.js" */
/** @import {Frame} from "./frame.js" */
/** @import {Component, Entity} from "./panels.js" */
/** @typedef {{name: string, component: string, axes: string[]}} Vector */

/** Words that mark a position, best first. `src/position.rs` has the same rules for the inspector. */
const POSITION_WORDS = ["position", "translation", "location", "transform", "pos"];
const MAX_ROWS = 200;
const MAX_TEXT = 2000;

/** @param {Protocol} protocol @returns {Vector[]} */
function vectors({ components }) {
  return Object.entries(components).flatMap(([component, columns]) =>
    columns.flatMap((first) => {
      const [, path, axis] = first.match(/^(.*\.|)(x|0)$/i) ?? [];
      if (!axis) return [];
      const names = axis === "0" ? "0123" : axis === "x" ? "xyz" : "XYZ";
      const axes = [...names].map((name) => path + name).filter((name) => columns.includes(name));
      const name = `${component}.${path}`.slice(0, -1);
      return [2, 3].includes(axes.length) ? [{ name, component, axes }] : [];
    }),
  );
}

/** Lower is likelier, and the innermost name counts first. @param {Vector} vector @returns {number} */
function rank({ name }) {
  const parts = name
    .toLowerCase()
    .split(".")
    .filter((part) => !/^\d+$/.test(part));
  const ranks = parts
    .reverse()
    .flatMap((part, depth) =>
      POSITION_WORDS.map((word, index) =>
        part.includes(word) ? 100 * depth + (part === word ? 0 : 10) + index : Infinity,
      ),
    );
  return Math.min(...ranks);
}

export class Positions {
  #client;
  /** @type {Vector | undefined} */
  #vector;

  /** @param {Client} client @param {?string} wanted A component, or a path into one. */
  constructor(client, wanted) {
    const candidates = vectors(client.protocol).filter(
      ({ name }) => !wanted || `${name}.`.startsWith(`${wanted}.`),
    );
    const named = candidates.filter((vector) => rank(vector) < Infinity).sort((a, b) => rank(a) - rank(b));
    this.#client = client;
    this.#vector = named[0] ?? (wanted || candidates.length === 1 ? candidates[0] : undefined);
  }

  /** @returns {boolean} */
  get areFound() {
    return this.#vector !== undefined;
  }

  /** The program's own sources count positions in steps of this many metres. @returns {?number} */
  get step() {
    if (!this.#client.protocol.components.SourceInfo?.includes("step")) return null;
    return Number(this.#client.table("SourceInfo").columns.step[0]);
  }

  /** @returns {Frame} */
  read() {
    const [tick, step, vector] = [this.#client.newestTick, this.step ?? 1, this.#vector];
    const table = vector && this.#client.table(vector.component);
    const columns = vector && table ? vector.axes.map((axis) => table.columns[axis]) : [];
    const ids = table?.ids ?? new BigUint64Array();
    const origin = [0, 1, 2].map((axis) => Math.round(Number(columns[axis]?.[0]) * step));
    const [from, axes] = [
      origin.map((at) => (Number.isFinite(at) ? at : 0)),
      new Float32Array(ids.length * 3),
    ];
    columns.forEach((column, axis) => {
      for (let row = 0; row < ids.length; row++)
        axes[row * 3 + axis] = Number(column[row]) * step - from[axis];
    });
    // What is nowhere is left out.
    let count = 0;
    for (let row = 0; row < ids.length; row++) {
      if (!Number.isFinite(axes[row * 3] + axes[row * 3 + 1] + axes[row * 3 + 2])) continue;
      if (count < row) {
        ids[count] = ids[row];
        axes.copyWithin(count * 3, row * 3, row * 3 + 3);
      }
      count++;
    }
    return { tick, count, ids: ids.subarray(0, count), origin: from, axes: axes.subarray(0, count * 3) };
  }

  /** @param {bigint} id @returns {?Entity} */
  describe(id) {
    const [entity, step] = [this.#client.entity(id), this.step];
    /** @type {(component: [string, Value]) => Component} */
    const describe = ([name, value]) => {
      const format = step && name === "Position" ? metres(step) : text;
      return {
        name,
        fields: leaves("", value)
          .slice(0, MAX_ROWS)
          .map(([path, leaf]) => [path, format(leaf)]),
      };
    };
    return entity && { ...entity, components: Object.entries(entity.components).map(describe) };
  }
}

/** @param {number} step @returns {(steps: Value) => string} */
function metres(step) {
  return (steps) => `${Number((Number(steps) * step).toPrecision(14))} m`;
}

/** @param {string} path @param {Value} value @returns {[string, Value][]} */
function leaves(path, value) {
  if (value === null || Object.getPrototypeOf(value) !== Object.prototype) return [[path, value]];
  const fields = Object.entries(value).flatMap(([name, field]) =>
    leaves(path ? `${path}.${name}` : name, field),
  );
  return fields.length > 0 ? fields : [[path, ""]];
}

/** @param {Value} value @returns {string} */
function text(value) {
  if (typeof value === "number") {
    // An `f32` is shown with the digits that it has.
    return String(
      Math.fround(value) === value && !Number.isInteger(value) ? Number(value.toPrecision(7)) : value,
    );
  }
  if (value === null || typeof value !== "object") return String(value).slice(0, MAX_TEXT);
  const items = Symbol.iterator in value ? [...value] : Object.entries(value);
  return `[${items.slice(0, MAX_ROWS).map(text).join(", ")}]`.slice(0, MAX_TEXT);
}
