// Plays a trace to a page on each transport and to a UDP client, all at once and through proxies.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { proxy } from "./proxy.js";
import { PACKAGE, complete, openPackage, serve, site } from "./support.js";

const STEP = 0.01;

/** Each tick's rows, by id. */
function readTrace(file) {
  const ticks = [];
  for (const line of readFileSync(file, "utf8").trim().split("\n").slice(1)) {
    const [tick, id, ...position] = line.split(",").map(Number);
    (ticks[tick] ??= new Map()).set(id, position);
  }
  return ticks;
}

/** In the page: the rows of each whole tick, until the server stops. */
async function watch([url, options]) {
  const client = await connect(url, options);
  const ticks = new Map();
  client.on("tick", ({ tick }) => {
    const step = client.globals().SourceInfo?.step;
    if (!step) return;
    const [{ x, y, z }, [ids]] = [
      client.table("Position").columns,
      Object.values(client.table("SourceId").columns),
    ];
    ticks.set(
      tick,
      Array.from(ids, (id, row) => [Number(id), ...[x, y, z].map((axis) => Number(axis[row]) * step)]),
    );
  });
  const { reason } = await next(client, "disconnected");
  return JSON.stringify({ transport: client.transport, reason, ticks: [...ticks] });
}

function assertEqual(copy, source, { transport, delivery, ticks }) {
  assert.equal(copy.transport, transport);
  assert.equal(copy.reason, "the server stopped");
  assert.equal(copy.ticks.at(-1)[0], ticks - 1);
  if (delivery === "every-tick") assert.equal(copy.ticks.length, ticks);
  else assert(copy.ticks.length > ticks / 10, `only ${copy.ticks.length} whole ticks`);
  for (const [tick, rows] of copy.ticks) {
    assert.equal(new Set(rows.map(([id]) => id)).size, source[tick].size, `tick ${tick}`);
    assert.equal(rows.length, source[tick].size, `tick ${tick}`);
    for (const [id, ...position] of rows) {
      const error = Math.max(...source[tick].get(id).map((axis, index) => Math.abs(axis - position[index])));
      assert(error <= STEP / 2 + 1e-9, `entity ${id} is off by ${error} at tick ${tick}`);
    }
  }
}

/** Checks each page's copy, and returns the proxies of `udp` and of each of the `transports`. */
export async function replay(t, browser, { file, rate, ticks, delivery, transports, conditions }) {
  const [origin, source] = [await site(t, PACKAGE), readTrace(file)];
  const flags = ["--trace", file, "--rate", rate, "--ticks", ticks, "--allow-origin", origin];
  const server = await serve(t, ...flags, "--wait-for", transports.length + 1);
  const links = { udp: await proxy(t, server.udp, conditions) };
  const copies = [];
  for (const [index, transport] of transports.entries()) {
    const page = await openPackage(t, browser, origin);
    links[transport] = await proxy(t, server.url, { ...conditions, host: `127.0.0.${2 + index}` });
    const options = { transport, delivery, timeoutMs: 60_000 };
    const copy = page.evaluate(watch, [`http://${links[transport].address}`, options]);
    copies.push(copy.then((text) => assertEqual(JSON.parse(text), source, { transport, delivery, ticks })));
  }
  await Promise.all([...copies, complete(t, "watch", links.udp.address, "--delivery", delivery)]);
  assert.equal(await server.exit, 0);
  return links;
}
