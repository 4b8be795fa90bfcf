// The inspector.

import assert from "node:assert/strict";
import path from "node:path";
import { after, test } from "node:test";
import {
  ANY_PORT,
  complete,
  launch,
  movers,
  open,
  pick,
  read,
  scratch,
  seeMotion,
  start,
  until,
} from "./support.js";

const browser = await launch();
after(() => browser.close());

async function openOrbits(t, count) {
  const server = await start(t, "examples/orbits", String(count));
  return open(t, browser, await start(t, "hecsync", "watch", server, "--token", "sesame", "--web", ANY_PORT));
}

test("the flock moves, and a click shows an entity's fields", async (t) => {
  const { page, faults } = await open(
    t,
    browser,
    await start(t, "hecsync", "run", "--observers", "1", "--web", ANY_PORT),
  );
  await read(page, "#entities", /^10,000$/);
  await seeMotion(page, 5000);
  await pick(page);
  const position = /Heading [-\d.]+ rad Position x [-\d.]+ m y [-\d.]+ m z [-\d.]+ m SourceId \d+/;
  const [before] = await read(page, "#fields", position);
  await until("its fields change", async () => (await read(page, "#fields", position))[0] !== before);
  await read(page, "#bandwidth-now", /^[\d.]+ kB\/s$/);
  await read(page, "#round-trip-now", /^[\d.]+ ms$/);
  await read(page, "#loss-now", /^[\d.]+%$/);
  await read(page, "#bits", /Position [\d.]+ [kM]b · [\d.]+% x [\d.]+ [kM]b/);
  assert.deepEqual(faults, []);
});

test("text from a component stays text", async (t) => {
  const { page, faults } = await openOrbits(t, 1);
  await seeMotion(page, 20);
  await pick(page);
  await read(page, "#fields", /Name "<script>document.title='run'<\/script><img src=x onerror=alert\(1\)>"/);
  assert.equal(await page.locator("aside script, aside img").count(), 0);
  assert.deepEqual(faults, []);
});

test("the inspector shows the auto_player example", async (t) => {
  const server = await start(t, "examples/auto_player", "--serve", ANY_PORT);
  const { page, faults } = await open(
    t,
    browser,
    await start(t, "hecsync", "watch", server, "--web", ANY_PORT),
  );
  await read(page, "#entities", /^4$/);
  await seeMotion(page, 150);
  await page.locator("#list button", { hasText: "Player" }).first().click();
  await read(page, "#fields", /prefab Player owner connection \d+ Health 100 Position x [-\d.]+ y [-\d.]+/);
  assert.deepEqual(faults, []);
});

test("a recording is sought with the slider, and the map pans and zooms", async (t) => {
  const file = path.join(scratch(t), "flock.hrec");
  const server = await start(t, "hecsync", "serve", "--listen", ANY_PORT, "--ticks", "90", "--wait-for", "1");
  await complete(t, "watch", server, "--record", file);
  const { page, faults } = await open(t, browser, await start(t, "hecsync", "play", file, "--web", ANY_PORT));
  await read(page, "#tick", /^(89|90)$/);
  await read(page, "#play", /Play/);

  const seek = async (tick) => {
    await page.locator("#slider").fill(String(tick));
    await read(page, "#tick", new RegExp(`^${tick}$`));
  };
  const placeAt = async (tick) => {
    await seek(tick);
    await page.locator("#list button").first().click();
    const [place] = await read(page, "#fields", /x [-\d.]+ m y [-\d.]+ m/);
    await page.locator("#clear").click();
    return place;
  };
  const early = await placeAt(20);
  assert.notEqual(await placeAt(70), early);
  assert.equal(await placeAt(20), early);

  await page.locator("#map").hover();
  await page.mouse.wheel(0, 500);
  const small = await until("the map is still", async () => {
    const before = await movers(page);
    await page.evaluate(
      () => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))),
    );
    return before.digest === (await movers(page)).digest && before;
  });
  await page.mouse.move(400, 300);
  await page.mouse.down();
  await page.mouse.move(550, 300);
  await page.mouse.up();
  // Only a map that was zoomed out can move this far and lose nothing over its edge.
  await until("the map has panned", async () => Math.abs((await movers(page)).x - small.x - 150) < 2);

  await page.locator("#play").click();
  await read(page, "#tick", /^(2[1-9]|[3-9]\d)$/);
  assert.deepEqual(faults, []);
});

test("100,000 moving entities can be seen, zoomed and picked", async (t) => {
  const { page, faults } = await openOrbits(t, 100_000);
  await read(page, "#entities", /^100,000$/);
  await seeMotion(page, 50_000);
  const gaps = await page.evaluate(async () => {
    const times = [];
    while (times.length < 120) times.push(await new Promise(requestAnimationFrame));
    return times.slice(1).map((time, index) => time - times[index]);
  });
  gaps.sort((a, b) => a - b);
  t.diagnostic(`ms between frames: median ${gaps[59].toFixed(1)}, longest ${gaps[118].toFixed(1)}`);
  await pick(page);
  await read(page, "#fields", /Transform scale \[1.0, 1.0\] translation \[/);
  await page.mouse.wheel(0, -2000);
  await until("the map has zoomed", async () => (await movers(page)).count < 50_000);
  assert.deepEqual(faults, []);
});

test("entities are coloured by any field, with a legend whose labels stay text", async (t) => {
  const { page, faults } = await openOrbits(t, 300);
  const entries = () =>
    page
      .locator("#keys span")
      .evaluateAll((spans) =>
        spans.map((span) => [span.textContent, span.querySelector("i").style.background]),
      );
  /** Waits until the map has this colour. */
  const see = (colour) =>
    until(`${colour} is drawn`, () =>
      page.locator("#map").evaluate((map, colour) => {
        const copy = new OffscreenCanvas(map.width, map.height).getContext("2d");
        copy.drawImage(map, 0, 0);
        const [red, green, blue] = colour.match(/\d+/g).map(Number);
        const pixels = new Uint32Array(copy.getImageData(0, 0, map.width, map.height).data.buffer);
        return pixels.includes(((255 << 24) | (blue << 16) | (green << 8) | red) >>> 0);
      }, colour),
    );
  await read(page, "#keys", /→ ↑ ← ↓ at rest/);
  await page.locator("#colour").selectOption("Name");
  await read(page, "#keys", /^<script>document.title='run'<\/script><img src=x .* none$/);
  for (const [, colour] of await entries()) await see(colour);
  assert.equal(await page.locator("#keys script, #keys img").count(), 0);

  await page.locator("#colour").selectOption("Transform.translation.0");
  await read(page, "#keys", /^-[45]\d(\.\d+)? [45]\d(\.\d+)?$/);
  await page.reload();
  await read(page, "#keys", /^-[45]\d/);
  assert.deepEqual(faults, []);
});
