// The page that `--browsers` serves.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import path from "node:path";
import { after, test } from "node:test";
import {
  ANY_PORT,
  PHONE,
  launch,
  movers,
  open,
  pick,
  pinch,
  read,
  run,
  scratch,
  seeMotion,
  serve,
  start,
  until,
} from "./support.js";

const browser = await launch();
after(() => browser.close());

const inView = async (page) => Number((await read(page, "#entities", /^[\d,]+$/))[0].replaceAll(",", ""));

test("panning over 100,000 entities moves the view on the server, and the link keeps it", async (t) => {
  const { url } = await serve(t, "--workload", "crowd", "--rate", 10);
  const { page, faults } = await open(t, browser, `${url}/#view=1000,1000,310`);
  await until("a tenth is in view", async () => Math.abs((await inView(page)) - 10_000) < 600);
  await seeMotion(page, 5000);
  // To the world's western edge, beyond which is nothing.
  for (let drag = 0; drag < 2; drag++) {
    await page.mouse.move(40, 400);
    await page.mouse.down();
    await page.mouse.move(1220, 400, { steps: 5 });
    await page.mouse.up();
  }
  await until("half as many are in view", async () => Math.abs((await inView(page)) - 5000) < 600);
  await until("the address has followed", () => /view=-?\d{1,2}(\.\d)?,1000,310$/.test(page.url()));
  await page.reload();
  await until("the same are in view", async () => Math.abs((await inView(page)) - 5000) < 600);
  await pick(page);
  await read(page, "#fields", /network id \d+ .* Position x [-\d.]+ m y [-\d.]+ m/);
  await page.locator("#plane").selectOption("2");
  await page.locator("#zoom-in").click();
  await read(page, "#entities", /^100,000$/);
  assert.deepEqual(faults, []);
});

test("motion is drawn between ticks, and a trace's names stay text", async (t) => {
  const [file, name] = [path.join(scratch(t), "walker.csv"), "<img src=x onerror=alert(1)>"];
  const rows = Array.from(
    { length: 300 },
    (_, tick) => `${tick},${name},${20 * Math.cos(tick / 4)},${20 * Math.sin(tick / 4)}`,
  );
  writeFileSync(file, `tick,id,x,y\n${rows.join("\n")}`);
  const { url } = await serve(t, "--trace", file, "--rate", 2, "--wait-for", 1);
  const { page, faults } = await open(t, browser, `${url}/#view=0,0,100`);
  await read(page, "#tick", /^[4-9]$/);
  const places = new Map();
  await until("it is drawn in four places within one tick", async () => {
    const [{ digest }, tick] = [await movers(page), await page.locator("#tick").innerText()];
    return places.set(tick, (places.get(tick) ?? new Set()).add(digest)).get(tick).size >= 4;
  });
  // From afar it moves too little to escape a click.
  await page.evaluate(() => (location.hash = "view=0,0,3000"));
  await pick(page);
  await read(page, "#fields", new RegExp(`SourceName ${name.replace(/[()]/g, "\\$&")}`));
  assert.equal(await page.locator("#fields img").count(), 0);
  assert.deepEqual(faults, []);
});

test("on a phone it asks for the token, zooms by a pinch, and says when the server has stopped", async (t) => {
  const server = await serve(t, "--workload", "broadcast", "--token", "sesame");
  const { page } = await open(t, browser, `${server.url}/#transport=websocket`, PHONE);
  await read(page, "#notice", /refused: wrong or missing --token/);
  await page.locator("#token").fill("sesame");
  await page.keyboard.press("Enter");
  await read(page, "#entities", /^10,000$/);
  await read(page, "#title", /WebSocket/);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), PHONE.viewport.width);
  await pinch(page);
  await until("fewer are asked for", async () => (await inView(page)) < 5000);
  await page.locator("#fit").tap();
  await read(page, "#entities", /^10,000$/);

  server.child.kill("SIGINT");
  await read(page, "#notice", /the server stopped/);
  await server.exit;
  run(t, "hecsync", "serve", "--listen", ANY_PORT, "--browsers", new URL(server.url).host);
  await read(page, "#state", /^live$/);
});

test("a relay serves it too", async (t) => {
  const broker = spawn("nats-server", ["--addr", "127.0.0.1", "--port", "-1"]);
  t.after(() => broker.kill());
  let log = "";
  broker.stderr.on("data", (text) => (log += text));
  const nats = `nats://${(await until("the broker listens", () => log.match(/connections on (\S+)\n/)))[1]}`;
  const relay = run(t, "hecsync", "relay", "--nats", nats, "--listen", ANY_PORT, "--browsers", ANY_PORT);
  await relay.address();
  const { page } = await open(t, browser, await relay.address());
  await start(t, "hecsync", "serve", "--nats", nats, "--workload", "broadcast");
  await read(page, "#entities", /^10,000$/);
  for (let step = 0; step < 4; step++) await page.locator("#zoom-in").click();
  await until("fewer are asked for", async () => Math.abs((await inView(page)) - 2000) < 1500);
  const join = async () => (await (await import("/js/index.js")).connect(".", { role: "player" })).connection;
  assert((await page.evaluate(join)) > 0);
});
