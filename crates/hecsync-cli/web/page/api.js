// The program's responses, as src/inspector/responses.rs writes them.

/** @typedef {{first: number, last: number, playing: boolean, speed: ?number, problem: ?string}} Timeline */
/** @typedef {{tick: ?number, count: number, origin: number[], timeline: ?Timeline}} FrameHead */
/**
 * `ids` rise, and `words` is their halves, low first. `axes` has three for each, from `origin`.
 * @typedef {FrameHead & {ids: BigUint64Array, words: Uint32Array, axes: Float32Array}} Frame
 */
/** @typedef {{name: string, fields: [string, string][]}} Component */
/** @typedef {{prefab: ?string, owner: ?number, parent: ?string, components: Component[]}} Entity */
/** @typedef {{component: string, field: string, bits: number}} FieldBits */
/** @typedef {{bytes: number, roundTripMs: number, loss: number, bits: FieldBits[]}} Link */
/**
 * @typedef {object} Status
 * @property {string} title
 * @property {number} entities
 * @property {number} tickRate
 * @property {boolean} paused
 * @property {?string} position The component that is drawn.
 * @property {{id: string, prefab: ?string}[]} listed
 * @property {Component[]} globals
 * @property {?Link} link A recording has none.
 */

/** @param {string} path @param {string} [method] @returns {Promise<Response>} */
async function request(path, method = "GET") {
  const response = await fetch(path, { method });
  if (!response.ok) throw new Error(`${path}: ${response.status}`);
  return response;
}

/** @returns {Promise<Frame>} */
export async function fetchFrame() {
  const buffer = await (await request("frame")).arrayBuffer();
  const start = 4 + new DataView(buffer).getUint32(0, true);
  /** @type {FrameHead} */
  const head = JSON.parse(new TextDecoder().decode(buffer.slice(4, start)));
  return {
    ...head,
    ids: new BigUint64Array(buffer, start, head.count),
    words: new Uint32Array(buffer, start, head.count * 2),
    axes: new Float32Array(buffer, start + head.count * 8, head.count * 3),
  };
}

/** @returns {Promise<Status>} */
export async function fetchStatus() {
  return (await request("status")).json();
}

/** @param {bigint} id @returns {Promise<?Entity>} */
export async function fetchEntity(id) {
  return (await request(`entity?id=${id}`)).json();
}

/** @param {string} command `seek?tick=N`, `play?speed=N` or `pause`. @returns {Promise<void>} */
export async function control(command) {
  await request(command, "POST");
}
