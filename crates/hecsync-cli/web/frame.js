// The entities at one moment, as both pages draw them.

/**
 * @typedef {object} Frame
 * @property {?number} tick
 * @property {number} count
 * @property {BigUint64Array} ids They rise.
 * @property {number[]} origin
 * @property {Float32Array} axes Three for each entity, from `origin`.
 */

/** For each entity of `frame` its index in `old`, or -1. @param {Frame} frame @param {?Frame} old @returns {Int32Array} */
export function match(frame, old) {
  const indices = new Int32Array(frame.count).fill(-1);
  if (!old) return indices;
  // The halves of an id compare far faster than a bigint.
  const [now, then] = [frame, old].map(
    ({ ids }) => new Uint32Array(ids.buffer, ids.byteOffset, ids.length * 2),
  );
  for (let index = 0, before = 0; index < frame.count && before < old.count;) {
    const order = now[index * 2 + 1] - then[before * 2 + 1] || now[index * 2] - then[before * 2];
    if (order === 0) indices[index] = before;
    if (order <= 0) index++;
    if (order >= 0) before++;
  }
  return indices;
}

/** As the library prints a `NetId`. @param {bigint} id @returns {string} */
export function formatId(id) {
  return id >> 48n ? `${id >> 48n}:${BigInt.asUintN(48, id)}` : String(id);
}
