// Each entity's colour: by its direction of travel, or by a field.

import { match } from "./frame.js";

/** @import {Frame} from "./frame.js" */
/** @typedef {{label: string, colours: string[], end?: string}} LegendEntry A ramp has several colours, and an `end`. */
/** @typedef {{palette: string[], indices: Uint8Array, legend: LegendEntry[]}} Colouring */
/** @typedef {{name: string, unit: string, labels: ?string[]}} Field With `labels`, its values are indices of those. */

const GREY = "#8e9bb0";
const HUES = 24;
const AT_REST = HUES;
/** Frames without a move until an entity counts as at rest: slow ones do not move in each. */
const REST_AFTER = 12;
const WHEEL = Array.from({ length: HUES }, (_, hue) => `hsl(${200 + (hue * 360) / HUES} 80% 66%)`);
const DIRECTIONS = [...WHEEL, GREY];
const DIRECTION_LEGEND = [
  ...["→", "↑", "←", "↓"].map((label, quarter) => ({ label, colours: [WHEEL[(quarter * HUES) / 4]] })),
  { label: "at rest", colours: [GREY] },
];

const CATEGORIES = ["#5cc8ff", "#ffa24c", "#6fe08a", "#ff6b8a", "#b78cff", "#ffe45c", "#3fe0d0", "#f58ae6"];
const OTHER = "#f2f5fa";
const NONE = "#4a5568";
const CATEGORY_PALETTE = [...CATEGORIES, OTHER, NONE];
const STEPS = 32;
/** It gets lighter all the way, so it reads without its hues too. */
const RAMP = Array.from({ length: STEPS }, (_, step) => {
  const share = step / (STEPS - 1);
  return `oklch(${0.52 + 0.41 * share} 0.17 ${285 - 180 * share})`;
});
const RAMP_PALETTE = [...RAMP, NONE];

export class DirectionColours {
  /** @type {?Frame} */
  #frame = null;
  #hues = new Uint8Array();
  /** How many frames each entity has not moved for. */
  #rests = new Uint8Array();

  /**
   * Colours by the move since the last frame, which may be of a later tick.
   * @param {Frame} frame @param {number} up The axis that points up. @returns {Colouring}
   */
  next(frame, up) {
    const old = this.#frame;
    const hues = new Uint8Array(frame.count).fill(AT_REST);
    const rests = new Uint8Array(frame.count);
    if (old) {
      const [shiftX, shiftY] = [frame.origin[0] - old.origin[0], frame.origin[up] - old.origin[up]];
      const elapsed = Math.sign((frame.tick ?? 0) - (old.tick ?? 0));
      const matches = match(frame, old);
      for (let index = 0; index < frame.count; index++) {
        const before = matches[index];
        if (before < 0) continue;
        const x = frame.axes[index * 3];
        const y = frame.axes[index * 3 + up];
        const dx = elapsed * (x + shiftX - old.axes[before * 3]);
        const dy = elapsed * (y + shiftY - old.axes[before * 3 + up]);
        // A new origin rounds differently, which is no move.
        const size = Math.abs(x) + Math.abs(y) + Math.abs(shiftX) + Math.abs(shiftY) + 1;
        const moved = Math.abs(dx) + Math.abs(dy) > size * 5e-7;
        rests[index] = moved ? 0 : Math.min(REST_AFTER, this.#rests[before] + Math.abs(elapsed));
        if (moved) hues[index] = Math.round((Math.atan2(dy, dx) / (2 * Math.PI) + 1) * HUES) % HUES;
        else if (rests[index] < REST_AFTER) hues[index] = this.#hues[before];
      }
    }
    [this.#frame, this.#hues, this.#rests] = [frame, hues, rests];
    return { palette: DIRECTIONS, indices: hues, legend: DIRECTION_LEGEND };
  }
}

/** A value keeps its colour, and a range only widens, so that the map does not flicker. */
export class FieldColours {
  /** @type {(string | number)[]} */
  #categories = [];
  #isRamp = false;
  #least = Infinity;
  #most = -Infinity;

  /** @param {Field} field @param {Float64Array} values NaN where there is none. @returns {Colouring} */
  next({ labels, unit }, values) {
    const fresh = new Set();
    let isMissing = false;
    for (const value of values) {
      if (!Number.isFinite(value)) {
        isMissing = true;
        continue;
      }
      this.#least = Math.min(this.#least, value);
      this.#most = Math.max(this.#most, value);
      const category = labels ? labels[value] : value;
      if (this.#isRamp || category === undefined || this.#categories.includes(category)) continue;
      fresh.add(category);
      this.#isRamp =
        !labels && (!Number.isInteger(value) || this.#categories.length + fresh.size > CATEGORIES.length);
    }
    this.#categories = [...this.#categories, ...[...fresh].sort(compare)].slice(0, CATEGORIES.length);
    const colouring = this.#isRamp ? this.#ramp(values, unit) : this.#byCategory(values, labels, unit);
    if (isMissing) colouring.legend.push({ label: "none", colours: [NONE] });
    return colouring;
  }

  /** @param {Float64Array} values @param {string} unit @returns {Colouring} */
  #ramp(values, unit) {
    const [least, span] = [this.#least, this.#most - this.#least || 1];
    const indices = new Uint8Array(values.length);
    values.forEach((value, index) => {
      indices[index] = Number.isFinite(value) ? Math.round(((value - least) / span) * (STEPS - 1)) : STEPS;
    });
    // Enough digits to tell the ends apart.
    const digits = Math.min(15, 3 + Math.max(0, Math.ceil(Math.log10(Math.abs(this.#most) / span))));
    const [label, end] = [least, this.#most].map(
      (value) => `${Number.isInteger(value) ? value : Number(value.toPrecision(digits))}${unit}`,
    );
    return { palette: RAMP_PALETTE, indices, legend: [{ label, colours: RAMP, end }] };
  }

  /** @param {Float64Array} values @param {?string[]} labels @param {string} unit @returns {Colouring} */
  #byCategory(values, labels, unit) {
    const [categories, other] = [this.#categories, CATEGORIES.length];
    const indices = new Uint8Array(values.length);
    values.forEach((value, index) => {
      const known = categories.indexOf(labels ? labels[value] : value);
      indices[index] = !Number.isFinite(value) ? other + 1 : known < 0 ? other : known;
    });
    const legend = categories
      .toSorted(compare)
      .map((value) => ({ label: `${value}${unit}`, colours: [CATEGORIES[categories.indexOf(value)]] }));
    if (indices.includes(other)) legend.push({ label: "other", colours: [OTHER] });
    return { palette: CATEGORY_PALETTE, indices, legend };
  }
}

/** @param {string | number} a @param {string | number} b @returns {number} */
function compare(a, b) {
  return Number(a > b) - Number(a < b);
}
