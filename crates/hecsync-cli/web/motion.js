// Smooth motion between ticks: each entity moves from where it is drawn to where it last was seen.

import { clamp } from "./canvas.js";
import { match } from "./frame.js";

/** @import {Frame} from "./frame.js" */

/** A move takes this many intervals between frames, so that it is still going when a frame is late. */
const INTERVALS = 2;
const MAX_INTERVAL_MS = 1000;
/** A move this many times the mean is a jump, and is not drawn as a flight. */
const JUMP = 20;

export class Motion {
  /** @type {?Frame} */
  #target = null;
  /** Where the entities were drawn when the target came, from its origin. */
  #from = new Float32Array();
  #sinceMs = 0;
  #intervalMs = 33;

  /** @param {Frame} frame @param {number} timeMs */
  aim(frame, timeMs) {
    const [drawn, from] = [this.at(timeMs), frame.axes.slice()];
    if (drawn) {
      const [matches, lengths] = [match(frame, drawn), new Float32Array(frame.count)];
      const shift = drawn.origin.map((at, axis) => at - frame.origin[axis]);
      let [total, movers] = [0, 0];
      for (let index = 0; index < frame.count; index++) {
        for (let axis = 0; axis < 3 && matches[index] >= 0; axis++) {
          from[index * 3 + axis] = drawn.axes[matches[index] * 3 + axis] + shift[axis];
          lengths[index] += Math.abs(from[index * 3 + axis] - frame.axes[index * 3 + axis]);
        }
        total += lengths[index];
        movers += Number(lengths[index] > 1e-3);
      }
      lengths.forEach((length, index) => {
        if (length * movers > JUMP * total)
          from.set(frame.axes.subarray(index * 3, index * 3 + 3), index * 3);
      });
      const interval = clamp(timeMs - this.#sinceMs, 1, Math.min(MAX_INTERVAL_MS, 4 * this.#intervalMs));
      this.#intervalMs += (interval - this.#intervalMs) / 8;
    }
    [this.#target, this.#from, this.#sinceMs] = [frame, from, timeMs];
  }

  /** @param {number} timeMs @returns {?Frame} The target itself, once it is reached. */
  at(timeMs) {
    const [target, from] = [this.#target, this.#from];
    const share = (timeMs - this.#sinceMs) / (INTERVALS * this.#intervalMs);
    if (!target || share >= 1) return target;
    const [to, axes] = [target.axes, new Float32Array(from.length)];
    for (let index = 0; index < axes.length; index++)
      axes[index] = from[index] + (to[index] - from[index]) * share;
    return { ...target, axes };
  }
}
