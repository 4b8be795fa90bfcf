// A page's copy of a real trace, and what it costs.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { replay } from "./replay.js";
import { TRANSPORTS, launch, trace } from "./support.js";

const browser = await launch();
after(() => browser.close());

// Each plays at about its own rate: in a faster one, QUIC's own packets would weigh less.
for (const [name, delivery, rate, ticks] of [
  ["crowd-bottleneck.csv", "latest", 16, 600],
  ["quake-4on4.csv", "every-tick", 30, 1500],
]) {
  test(`${name}, ${delivery}: each transport's copy is equal, in at most 1.2 times the bytes of UDP`, async (t) => {
    const links = await replay(t, browser, {
      file: trace(name),
      rate,
      ticks,
      delivery,
      transports: TRANSPORTS,
    });
    for (const transport of TRANSPORTS) {
      const ratio = links[transport].down / links.udp.down;
      t.diagnostic(`${transport}: ${ratio.toFixed(2)} times`);
      assert(ratio > 0.3 && ratio <= 1.2, `${transport}: ${ratio}`);
    }
  });
}

for (const delivery of ["latest", "every-tick"]) {
  test(`${delivery}: the copy is equal on WebTransport with a fifth lost, and the rest reordered`, async (t) => {
    const conditions = { loss: 0.2, delayMs: 10, jitterMs: 20 };
    const file = trace("road-traffic.csv");
    const links = await replay(t, browser, {
      file,
      rate: 30,
      ticks: 150,
      delivery,
      transports: ["webtransport"],
      conditions,
    });
    assert(links.webtransport.lost > 20);
  });
}
