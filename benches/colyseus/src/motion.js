// A workload's motion, as `benches/src/colyseus.rs` records it.

/**
 * @typedef {object} Header
 * @property {string} workload
 * @property {number} entities
 * @property {number} observers
 * @property {number} side The side of the square world, in metres.
 * @property {number | null} range How far an observer sees, or null if all see everything.
 * @property {number[]} viewers The slot that each observer looks from.
 * @property {number[]} movers The slots that each step has values for.
 * @property {boolean} is_join
 * @property {number} warm_up
 * @property {number} ticks
 */

/** A body is six floats: x, y, z, heading, health and kind. */
const FIELDS = 6;

export class Motion {
  #steps;

  /**
   * @param {Header} header
   * @param {Float32Array} values Every body, and then the movers' after each step.
   */
  constructor(header, values) {
    this.header = header;
    this.bodies = values.slice(0, header.entities * FIELDS);
    this.#steps = values.subarray(this.bodies.length);
    /** Each body, quantised as hecsync's are. This is not timed, so Colyseus gets it for free. */
    this.quantised = Array.from({ length: header.entities }, (_, slot) => this.#quantise(slot));
  }

  /** @param {Buffer} bytes A line of JSON, then the values. */
  static parse(bytes) {
    const end = bytes.indexOf("\n");
    const values = new Float32Array(new Uint8Array(bytes.subarray(end + 1)).buffer);
    return new Motion(JSON.parse(bytes.toString("utf8", 0, end)), values);
  }

  step() {
    const { movers } = this.header;
    if (this.#steps.length < movers.length * FIELDS) throw new Error("the motion has no more steps");
    movers.forEach((slot, index) => {
      for (let field = 0; field < FIELDS; field++) {
        this.bodies[slot * FIELDS + field] = this.#steps[index * FIELDS + field];
      }
      this.quantised[slot].pose = this.#quantise(slot).pose;
    });
    this.#steps = this.#steps.subarray(movers.length * FIELDS);
  }

  /** @param {number} slot */
  x(slot) {
    return this.bodies[slot * FIELDS];
  }

  /** @param {number} slot */
  y(slot) {
    return this.bodies[slot * FIELDS + 1];
  }

  /**
   * What moves shares one number: x and y in 18 bits of centimetres each, and the heading in 10.
   * @param {number} slot
   */
  #quantise(slot) {
    const at = slot * FIELDS;
    const [x, y, z] = [0, 1, 2].map((axis) => Math.round(this.bodies[at + axis] * 100));
    const heading = Math.round((this.bodies[at + 3] / (2 * Math.PI)) * 1024) % 1024;
    return {
      pose: (x * 2 ** 18 + y) * 1024 + heading,
      z,
      health: this.bodies[at + 4],
      kind: this.bodies[at + 5],
    };
  }

  /**
   * @param {number} observer
   * @param {number} slot
   */
  sees(observer, slot) {
    const { range, viewers } = this.header;
    if (range === null) return true;
    const dx = this.x(slot) - this.x(viewers[observer]);
    const dy = this.y(slot) - this.y(viewers[observer]);
    return dx * dx + dy * dy < range * range;
  }

  /** The digest of `Motion::fingerprint`, which shows that two engines ran the same motion. */
  fingerprint() {
    const bits = new Uint32Array(this.bodies.buffer);
    let digest = 0n;
    this.bodies.forEach((value, index) => {
      const word = BigInt(index % FIELDS < 4 ? bits[index] : value);
      digest = BigInt.asUintN(64, (((digest << 5n) | (digest >> 59n)) ^ word) * 0x9e3779b97f4a7c15n);
    });
    return digest.toString(16).padStart(16, "0");
  }
}
