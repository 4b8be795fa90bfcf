// What a Colyseus room does to replicate its state, without the sockets.

import { Encoder } from "@colyseus/schema";

import { Interest } from "./interest.js";
import { Entity, newState } from "./state.js";

// Room for all of a tick, so that nothing is encoded twice.
Encoder.BUFFER_SIZE = 64 << 20;
// Writing to it now keeps its page faults out of the times.
const outbox = new Uint8Array(256 << 20).fill(1);

export class Server {
  #motion;
  #encoder;
  #entities;
  #interest;
  /** The movers' next poses. */
  #poses;

  /** @param {import("./motion.js").Motion} motion */
  constructor(motion) {
    const { header } = motion;
    const state = newState(header);
    this.#motion = motion;
    this.#encoder = new Encoder(state);
    this.#entities = motion.quantised.map((values) => new Entity(values));
    this.#entities.forEach((entity, slot) => state.entities.set(String(slot), entity));
    this.#interest = header.range === null ? null : new Interest(motion, header.range);
    this.#poses = new Float64Array(header.movers.length);
  }

  /** Advances the motion. This is not timed. */
  simulate() {
    this.#motion.step();
    this.#motion.header.movers.forEach(
      (slot, index) => (this.#poses[index] = this.#motion.quantised[slot].pose),
    );
  }

  /** Each observer's first message. They last until the next call. */
  join() {
    if (this.#interest !== null) return this.#patches();
    const state = this.#encoder.encodeAll();
    return this.#send(() => state);
  }

  /** Forgets the spawns, which a joining observer does not need. */
  settle() {
    if (this.#interest === null) this.#encoder.discardChanges();
  }

  /** Each observer's patch. The writes belong here, as the setters are what finds the changes. */
  tick() {
    const { movers } = this.#motion.header;
    for (let index = 0; index < movers.length; index++) {
      this.#entities[movers[index]].pose = this.#poses[index];
    }
    return this.#patches();
  }

  #patches() {
    const interest = this.#interest;
    interest?.update(this.#entities);
    const cursor = { offset: 0 };
    const shared = this.#encoder.encode(cursor);
    const patches = this.#send((observer) => {
      if (interest === null) return shared;
      return this.#encoder.encodeView(interest.views[observer], shared.length, { offset: shared.length });
    });
    this.#encoder.discardChanges();
    return patches;
  }

  /**
   * Copies each observer's bytes once, as hecsync's harness does.
   * @param {(observer: number) => Uint8Array} encode
   */
  #send(encode) {
    const sent = [];
    for (let observer = 0, end = 0; observer < this.#motion.header.observers; observer++) {
      const bytes = encode(observer);
      outbox.set(bytes, end);
      sent.push(outbox.subarray(end, (end += bytes.length)));
    }
    return sent;
  }
}
