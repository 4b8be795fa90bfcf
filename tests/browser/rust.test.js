// The example of a client in Rust. `.ci/browser` builds it.

import assert from "node:assert/strict";
import path from "node:path";
import { after, test } from "node:test";
import { ANY_PORT, TARGET, launch, open, read, start } from "./support.js";

const browser = await launch();
after(() => browser.close());

test("two pages with the game's own types see each other, and a call moves a player", async (t) => {
  const url = await start(t, "examples/browser", path.join(TARGET, "browser"), ANY_PORT);
  const [first, second] = [await open(t, browser, url), await open(t, browser, url)];
  await read(first.page, "output", /^2 playing, you at 20.0, 20.0$/);
  await first.page.locator("canvas").click({ position: { x: 50, y: 300 } });
  await read(first.page, "output", /^2 playing, you at 5.0, (30.0|29.9)$/);
  await read(second.page, "output", /^2 playing, you at 20.0, 20.0$/);
  await first.page.close();
  await read(second.page, "output", /^1 playing/);
  assert.deepEqual([...first.faults, ...second.faults], []);
});
