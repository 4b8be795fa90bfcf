// Keeps each observer's view to what is in range. Colyseus leaves that to the game.

import { StateView } from "@colyseus/schema";

export class Interest {
  #motion;
  #range;
  /** Cells along a side, with a border of empty ones. */
  #width;
  /** Each cell's slots are a linked list, which ends with -1. */
  #first;
  #next;
  #seen;

  /**
   * @param {import("./motion.js").Motion} motion
   * @param {number} range
   */
  constructor(motion, range) {
    const { entities, side, viewers } = motion.header;
    this.#motion = motion;
    this.#range = range;
    this.#width = Math.floor(side / range) + 3;
    this.#first = new Int32Array(this.#width ** 2);
    this.#next = new Int32Array(entities);
    this.#seen = viewers.map(() => /** @type {Set<number>} */ (new Set()));
    this.views = viewers.map(() => new StateView());
  }

  /** @param {import("@colyseus/schema").Schema[]} entities The entity in each slot. */
  update(entities) {
    this.#first.fill(-1);
    for (let slot = 0; slot < entities.length; slot++) {
      const cell = this.#cellOf(slot);
      this.#next[slot] = this.#first[cell];
      this.#first[cell] = slot;
    }
    this.views.forEach((view, observer) => {
      const seen = this.#seen[observer];
      for (const slot of seen) {
        if (!this.#motion.sees(observer, slot)) {
          seen.delete(slot);
          view.remove(entities[slot]);
        }
      }
      const centre = this.#cellOf(this.#motion.header.viewers[observer]);
      for (let neighbour = 0; neighbour < 9; neighbour++) {
        const cell = centre + (Math.floor(neighbour / 3) - 1) * this.#width + (neighbour % 3) - 1;
        for (let slot = this.#first[cell]; slot >= 0; slot = this.#next[slot]) {
          if (this.#motion.sees(observer, slot) && !seen.has(slot)) {
            seen.add(slot);
            view.add(entities[slot]);
          }
        }
      }
    });
  }

  /** @param {number} slot */
  #cellOf(slot) {
    const row = Math.floor(this.#motion.y(slot) / this.#range) + 1;
    return row * this.#width + Math.floor(this.#motion.x(slot) / this.#range) + 1;
  }
}
