// Runs a workload, and reports under the names that `hecsync bench --json` uses.

import { Client } from "./client.js";
import { Server } from "./server.js";

/** The first observers, up to this many, decode at once and are compared at every tick. */
const ALWAYS_CHECKED = 2;

/** @typedef {{ server: number, client: number, bytes: number }} Sample */

class Session {
  #motion;
  #clients;
  /** What the other observers with views of their own were sent. They decode it at the end. */
  #undecoded;
  verified = true;

  /** @param {import("./motion.js").Motion} motion */
  constructor(motion) {
    const { header } = motion;
    this.#motion = motion;
    this.server = new Server(motion);
    this.server.settle();
    const length = Math.min(ALWAYS_CHECKED, header.observers);
    this.#clients = Array.from({ length }, (_, observer) => new Client(header, observer));
    this.#undecoded = header.viewers.slice(length).map(() => /** @type {Uint8Array[]} */ ([]));
  }

  /**
   * @param {() => Uint8Array[]} replicate
   * @returns {Sample}
   */
  measure(replicate) {
    const [sent, server] = timed(replicate);
    const [client] = this.#clients.map((client, observer) => timed(() => client.receive(sent[observer]))[1]);
    this.verified &&= this.#clients.every((client) => client.equals(this.#motion));
    this.#undecoded.forEach((patches, index) => patches.push(sent[ALWAYS_CHECKED + index].slice()));
    return { server, client, bytes: sent.reduce((sum, bytes) => sum + bytes.length, 0) };
  }

  finish() {
    this.#undecoded.forEach((patches, index) => {
      const client = new Client(this.#motion.header, ALWAYS_CHECKED + index);
      patches.forEach((bytes) => client.receive(bytes));
      this.verified &&= client.equals(this.#motion);
    });
    return this.verified;
  }
}

/**
 * @template T
 * @param {() => T} work
 * @returns {[T, number]} Its result, and the milliseconds that it took.
 */
function timed(work) {
  const start = performance.now();
  const result = work();
  return [result, performance.now() - start];
}

/**
 * @param {number[]} values
 * @param {number} share
 */
function quantile(values, share) {
  return values.toSorted((a, b) => a - b)[Math.round((values.length - 1) * share)];
}

/** @param {import("./motion.js").Motion} motion */
function joins(motion) {
  let verified = true;
  const samples = Array.from({ length: motion.header.warm_up + motion.header.ticks }, () => {
    const session = new Session(motion);
    const sample = session.measure(() => session.server.join());
    verified &&= session.finish();
    return sample;
  });
  return { samples, verified, fingerprint: motion.fingerprint() };
}

/** @param {import("./motion.js").Motion} motion */
function steadyTicks(motion) {
  const session = new Session(motion);
  session.measure(() => session.server.join());
  let fingerprint = "";
  const samples = Array.from({ length: motion.header.warm_up + motion.header.ticks }, () => {
    session.server.simulate();
    fingerprint ||= motion.fingerprint();
    return session.measure(() => session.server.tick());
  });
  return { samples, verified: session.finish(), fingerprint };
}

/** @param {import("./motion.js").Motion} motion */
export function run(motion) {
  const { workload, observers, is_join, warm_up, ticks } = motion.header;
  const { samples, verified, fingerprint } = is_join ? joins(motion) : steadyTicks(motion);
  /** @param {keyof Sample} figure */
  const measured = (figure) => samples.slice(warm_up).map((sample) => sample[figure]);
  return {
    workload,
    ticks,
    server_ms: quantile(measured("server"), 0.5),
    server_ms_p99: quantile(measured("server"), 0.99),
    client_ms: quantile(measured("client"), 0.5),
    bytes_per_observer_tick: measured("bytes").reduce((sum, bytes) => sum + bytes) / (ticks * observers),
    motion: fingerprint,
    verified,
  };
}
