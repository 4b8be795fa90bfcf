// A real Colyseus decoder, and the check of its state.

import { Decoder } from "@colyseus/schema";

import { newState } from "./state.js";

export class Client {
  #observer;
  #decoder;

  /**
   * @param {import("./motion.js").Header} header
   * @param {number} observer
   */
  constructor(header, observer) {
    this.#observer = observer;
    this.#decoder = new Decoder(newState(header));
  }

  /** @param {Uint8Array} bytes */
  receive(bytes) {
    this.#decoder.decode(bytes);
  }

  /**
   * Whether it holds exactly what its observer may see, which is found by brute force.
   * @param {import("./motion.js").Motion} motion
   */
  equals(motion) {
    const { entities } = this.#decoder.state;
    let [visible, equal] = [0, 0];
    for (let slot = 0; slot < motion.header.entities; slot++) {
      if (motion.sees(this.#observer, slot)) visible++;
    }
    entities?.forEach((copy, key) => {
      const { pose, z, health, kind } = motion.quantised[Number(key)];
      const isSame = copy.pose === pose && copy.z === z && copy.health === health && copy.kind === kind;
      if (isSame && motion.sees(this.#observer, Number(key))) equal++;
    });
    return equal === visible && equal === (entities?.size ?? 0);
  }
}
