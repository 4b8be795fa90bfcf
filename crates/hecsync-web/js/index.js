// The package's interface, which `types.d.ts` describes: events and promises around the module.

import init, { Core } from "./wasm/core.js";

/** @import {Client, ConnectOptions, Entity, Events, Id, Protocol, Stats, Table, Target, TransportKind, Value, View} from "./types.js" */
/** @typedef {{type: keyof Events | "connected"} | {type: "answer", number: number, value: Value, error?: string}} Raised */

/** With nothing arriving, resends and time-outs are looked at this often. Each look may cost a datagram. */
const POLL_MS = 150;

/** @type {Promise<unknown> | undefined} */
let loading;

/** @implements {Client} */
class Connection {
  #core;
  /** @type {Map<string, Set<(event: never) => void>>} */
  #listeners = new Map();
  /** @type {Map<number, {resolve: (value: Value) => void, reject: (error: Error) => void}>} */
  #requests = new Map();
  #isFlushDue = false;
  #isClosing = false;
  #ended;
  /** @type {Protocol} */
  protocol;
  /** @type {TransportKind} */
  transport;

  /** @param {Core} core @param {Raised[]} first What came with the approval. */
  constructor(core, first) {
    this.#core = core;
    this.protocol = core.protocol();
    this.transport = core.isWebSocket() ? "websocket" : "webtransport";
    this.#ended = this.#run(first);
  }

  /** Arriving data drives it, as a hidden tab gets no frames and few timers. @param {Raised[]} events */
  async #run(events) {
    // The caller adds its listeners meanwhile.
    await this.#core.wait(0);
    try {
      for (;;) {
        for (const event of events) this.#raise(event);
        if (this.#core.hasEnded()) return;
        if (events.at(-1)?.type !== "tick") await this.#core.wait(POLL_MS);
        events = this.#core.receive(Boolean(this.#listeners.get("changed")?.size));
      }
    } catch (error) {
      // The module has failed, as for want of memory, and nothing may go on waiting for it.
      const reason = `the client failed: ${error}`;
      for (const { reject } of this.#requests.values()) reject(new Error(reason));
      this.#raise(/** @type {Raised} */ ({ type: "disconnected", reason }));
    }
  }

  /** @param {Raised} event */
  #raise(event) {
    if (event.type === "answer") {
      const request = this.#requests.get(event.number);
      this.#requests.delete(event.number);
      return event.error === undefined
        ? request?.resolve(event.value)
        : request?.reject(new Error(event.error));
    }
    const isOpen = this.connection !== null && !this.#isClosing;
    const listeners = [...(this.#listeners.get(event.type) ?? [])];
    if (event.type === "scene" && listeners.length === 0 && isOpen) this.sceneLoaded();
    for (const listener of listeners) {
      try {
        listener(/** @type {never} */ (event));
      } catch (error) {
        reportError(error);
      }
    }
  }

  /** What one task sends goes out together. */
  #flushSoon() {
    if (this.#isFlushDue) return;
    this.#isFlushDue = true;
    queueMicrotask(() => {
      this.#isFlushDue = false;
      this.#core.flush();
    });
  }

  /** @returns {?number} */
  get connection() {
    return this.#core.connection() ?? null;
  }

  /** @returns {number} */
  get tickRate() {
    return this.#core.tickRate();
  }

  /** @returns {boolean} */
  get paused() {
    return this.#core.isPaused();
  }

  /** @returns {?number} */
  get wholeTick() {
    return this.#core.wholeTick() ?? null;
  }

  /** @returns {?number} */
  get newestTick() {
    return this.#core.newestTick() ?? null;
  }

  /** @returns {?Id} */
  get player() {
    return this.#core.player() ?? null;
  }

  /** @returns {?Uint8Array} */
  get resumeToken() {
    return this.#core.resumeToken() ?? null;
  }

  /** @type {Client["on"]} */
  on(type, listener) {
    const listeners = this.#listeners.get(type) ?? new Set();
    this.#listeners.set(type, listeners.add(listener));
    return () => void listeners.delete(listener);
  }

  /** @param {string} component @returns {Table} */
  table(component) {
    return this.#core.table(component);
  }

  /** @param {Id} id @returns {?Entity} */
  entity(id) {
    return this.#core.entity(BigInt(id));
  }

  /** @returns {Record<string, Value>} */
  globals() {
    return this.#core.globals();
  }

  /** @returns {Stats} */
  stats() {
    return this.#core.stats();
  }

  /** @param {View} view */
  setView(view) {
    this.#core.setView(view);
    this.#flushSoon();
  }

  /** @type {Client["send"]} */
  send(name, value, { reliable = true } = {}) {
    this.#core.send(name, value, reliable);
    this.#flushSoon();
  }

  /** @param {Id} id @param {string} name @param {Value[]} [args] @param {Target} [target] */
  call(id, name, args = [], target) {
    this.#core.call(BigInt(id), name, args, target);
    this.#flushSoon();
  }

  /** @param {string} name @param {Value} value @returns {Promise<Value>} */
  request(name, value) {
    return new Promise((resolve, reject) => {
      this.#requests.set(this.#core.request(name, value), { resolve, reject });
      this.#flushSoon();
    });
  }

  requestPlayer() {
    this.#core.requestPlayer();
    this.#flushSoon();
  }

  sceneLoaded() {
    this.#core.sceneLoaded();
    this.#flushSoon();
  }

  /** @returns {Promise<void>} */
  close() {
    this.#isClosing = true;
    this.#core.disconnect();
    this.#flushSoon();
    return this.#ended;
  }
}

/** @param {string | URL} url @param {ConnectOptions} [options] @returns {Promise<Client>} */
export async function connect(url, options = {}) {
  loading ??= init().catch((error) => {
    loading = undefined;
    throw error;
  });
  await loading;
  const core = await Core.open(String(url), options);
  for (;;) {
    await core.wait(POLL_MS);
    /** @type {(Raised & {reason?: string})[]} */
    const events = core.receive(false);
    if (events.some(({ type }) => type === "connected")) return new Connection(core, events);
    const end = events.find(({ type }) => type === "disconnected");
    if (end) {
      core.free();
      throw new Error(`cannot connect to ${url}: ${end.reason}`);
    }
  }
}
