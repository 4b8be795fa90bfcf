// The program's responses, as src/inspector writes them.

/** @import {Field} from "./colours.js" */
/** @import {Frame} from "./frame.js" */
/** @import {Component, Entity, FieldBits} from "./panels.js" */

/**
 * `jumps` counts its seeks and stops, and `earlier` the frames that lead up to the last of them.
 * @typedef {{first: number, last: number, playing: boolean, speed: ?number, problem: ?string, jumps: number, earlier: number}} Timeline
 */
/** @typedef {Frame & {run: number, timeline: ?Timeline, field: ?Field, values: Float64Array}} FullFrame */
/** @typedef {{id: string, sourceId: ?string, note: ?string, exact?: boolean}} Entry */
/** @typedef {{seconds: number, bytes: number, silentSeconds: number, roundTripMs: number, loss: number, bits: FieldBits[]}} Link */
/**
 * @typedef {object} Status
 * @property {string} title
 * @property {number} entities
 * @property {number} tickRate
 * @property {boolean} paused
 * @property {?string} position The component that is drawn.
 * @property {boolean} isSource Whether it is one of the program's sources, which have ids and metres.
 * @property {string[]} fields What can be coloured by.
 * @property {Entry[]} listed
 * @property {Component[]} globals
 * @property {?Link} link A recording has none.
 */

/** The program's own word on why it does not answer. */
export class Refusal extends Error {}

/** @param {string} path @param {string} [method] @returns {Promise<Response>} */
async function request(path, method = "GET") {
  const response = await fetch(path, { method, signal: AbortSignal.timeout(15_000) });
  if ([403, 410].includes(response.status)) throw new Refusal(await response.text());
  if (!response.ok) throw new Error(`${path}: ${response.status}`);
  return response;
}

/** @param {string} path @returns {Promise<FullFrame>} */
async function readFrame(path) {
  const buffer = await (await request(path)).arrayBuffer();
  const start = 4 + new DataView(buffer).getUint32(0, true);
  /** @type {FullFrame} */
  const head = JSON.parse(new TextDecoder().decode(buffer.slice(4, start)));
  const ids = new BigUint64Array(buffer, start, head.count);
  const values = new Float64Array(buffer, start + ids.byteLength, head.field ? head.count : 0);
  const axes = new Float32Array(buffer, values.byteOffset + values.byteLength, head.count * 3);
  return { ...head, ids, values, axes };
}

/** @param {string} field The one to colour by, or nothing. @returns {Promise<FullFrame>} */
export function fetchFrame(field) {
  return readFrame(field ? `frame?colour=${encodeURIComponent(field)}` : "frame");
}

/** @param {number} index @returns {Promise<Frame>} */
export function fetchEarlier(index) {
  return readFrame(`earlier?index=${index}`);
}

/** @returns {Promise<Status>} */
export async function fetchStatus() {
  return (await request("status")).json();
}

/** @param {bigint} id @returns {Promise<?Entity>} */
export async function fetchEntity(id) {
  return (await request(`entity?id=${id}`)).json();
}

/** @param {string} text @returns {Promise<{count: number, listed: Entry[]}>} */
export async function find(text) {
  return (await request(`find?text=${encodeURIComponent(text)}`)).json();
}

/** @param {string} command `seek?tick=N`, `play?speed=N`, `speed?speed=N` or `pause`. @returns {Promise<void>} */
export async function control(command) {
  await request(command, "POST");
}
