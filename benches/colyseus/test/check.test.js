// The check of Colyseus's clients passes when they have everything, and fails when they do not.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Client } from "../src/client.js";
import { Motion } from "../src/motion.js";
import { run } from "../src/run.js";
import { Server } from "../src/server.js";

/**
 * Three entities stand in a row, and a fourth walks past them.
 * @param {number | null} range
 */
function walker(range) {
  const places = [10, 20, 30, 0, 8, 16, 24, 32, 40];
  const viewers = range === null ? [] : [0, 1, 2];
  const sizes = { entities: 4, observers: 3, side: 50, warm_up: 1, ticks: 4 };
  const header = { workload: "walker", range, viewers, movers: [3], is_join: false, ...sizes };
  return new Motion(header, new Float32Array(places.flatMap((x) => [x, 5, 1, 3, 100, 7])));
}

for (const range of [null, 11]) {
  test(`a run is verified with a range of ${range}`, () => {
    const report = run(walker(range));
    assert(report.verified && report.bytes_per_observer_tick > 0);
  });

  test(`a client that missed a patch differs with a range of ${range}`, () => {
    const motion = walker(range);
    const [server, client] = [new Server(motion), new Client(motion.header, 0)];
    server.settle();
    client.receive(server.join()[0]);
    assert(client.equals(motion));
    server.simulate();
    assert(!client.equals(motion));
    client.receive(server.tick()[0]);
    assert(client.equals(motion));
  });
}
