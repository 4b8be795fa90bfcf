// What the inspector once got wrong.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, request } from "node:http";
import path from "node:path";
import { after, test } from "node:test";
import { proxy } from "./proxy.js";
import {
  ANY_PORT,
  PHONE,
  complete,
  launch,
  movers,
  open,
  pick,
  pinch,
  read,
  run,
  scratch,
  sleep,
  start,
  trace,
  until,
} from "./support.js";

const browser = await launch();
after(() => browser.close());

const FOOTBALL = trace("football.csv");
const mean = (numbers) => numbers.reduce((sum, number) => sum + number) / numbers.length;

/** Records the first ticks of a source, and returns the file. */
async function record(t, ...source) {
  const file = path.join(scratch(t), "run.hrec");
  await complete(t, "serve", "--listen", ANY_PORT, "--rate", 1000, "--record", file, ...source);
  return file;
}

/** The inspector on the first 600 ticks of the match, paused at their end. */
async function openMatch(t, options) {
  const file = await record(t, "--trace", FOOTBALL, "--ticks", 600);
  const opened = await open(t, browser, await start(t, "hecsync", "play", file, "--web", ANY_PORT), options);
  await read(opened.page, "#tick", /^599$/);
  await read(opened.page, "#play", /Play/);
  return opened;
}

async function seek(page, tick) {
  await page.locator("#go-to").fill(String(tick));
  await page.keyboard.press("Enter");
  await read(page, "#tick", new RegExp(`^${tick}$`));
}

async function find(page, text) {
  await page.locator("#find-text").fill(text);
  await page.keyboard.press("Enter");
}

function rowsAt(tick) {
  const lines = readFileSync(FOOTBALL, "utf8").split("\n");
  return lines
    .filter((line) => line.startsWith(`${tick},`))
    .map((line) => line.split(",").slice(1).map(Number));
}

test("F89, F90: the round trip and the bandwidth are within 10% of what a proxy measures", async (t) => {
  const server = await start(t, "hecsync", "serve", "--listen", ANY_PORT, "--trace", FOOTBALL, "--rate", 10);
  const link = await proxy(t, server);
  const { page } = await open(
    t,
    browser,
    await start(t, "hecsync", "watch", link.address, "--web", ANY_PORT),
  );
  const figure = async (id) => {
    const [, number, kilo] = await read(page, id, /^([\d.]+) (k?)/);
    return Number(number) * (kilo ? 1000 : 1);
  };
  await figure("#bandwidth-now");
  for (const [delayMs, jitterMs] of [
    [200, 0],
    [40, 30],
  ]) {
    Object.assign(link, { delayMs, jitterMs });
    await sleep(5000);
    link.heldMs = { down: [], up: [] };
    const [since, before, shown] = [performance.now(), link.down, []];
    while (performance.now() - since < 10_000) {
      shown.push([await figure("#round-trip-now"), await figure("#bandwidth-now")]);
      await sleep(200);
    }
    const truths = [
      mean(link.heldMs.down) + mean(link.heldMs.up),
      ((link.down - before) * 1000) / (performance.now() - since),
    ];
    truths.forEach((truth, index) => {
      const figure = mean(shown.map((pair) => pair[index]));
      t.diagnostic(`${figure.toFixed(0)} ${["ms", "B/s"][index]} for ${truth.toFixed(0)}`);
      assert(Math.abs(figure / truth - 1) < 0.1, `${figure} for ${truth}`);
    });
  }
});

test("F91, F94: the source's id is found first, any field's value too, and there is one position, in metres", async (t) => {
  const { page, faults } = await openMatch(t);
  await seek(page, 500);
  const rows = rowsAt(500);
  await until("the list has the source's ids", async () => {
    const listed = await page.locator("#list button").allInnerTexts();
    return (
      listed.map(Number).sort().join() ===
      rows
        .map(([id]) => id)
        .sort()
        .join()
    );
  });
  for (const [id, x, y] of rows.slice(0, 4)) {
    await find(page, String(id));
    await read(page, "#selected", new RegExp(`^Entity ${id}$`));
    const [text, network] = await read(page, "#fields", /^source id \d+ network id (\d+) .*/);
    const place = `x ${x.toFixed(2)} m y ${y.toFixed(2)} m z 0.00 m`;
    assert.equal(text, `source id ${id} network id ${network} owner server Position ${place} SourceId ${id}`);
    await page.locator("#clear").click();
    for (const [query, why] of [
      [`x=${x}`, "Position.x"],
      [`network id = ${network}`, "network id"],
    ]) {
      await find(page, query);
      await read(page, "#list", new RegExp(`\\b${id} ${why}`));
    }
  }
  await find(page, "nobody");
  await read(page, "#more", /Nothing in view has that id or value/);
  assert.deepEqual(faults, []);
});

test("F92: a notice gives the reason for an end or a silence, and another run gets a fresh page", async (t) => {
  const serve = () => run(t, "hecsync", "serve", "--listen", ANY_PORT, "--workload", "broadcast");
  const first = serve();
  const watcher = run(t, "hecsync", "watch", await first.address(), "--web", ANY_PORT);
  const url = await watcher.address();
  const { page } = await open(t, browser, url);
  await page.locator("#list button").first().click();
  await read(page, "#fields", /Position/);
  first.child.kill("SIGINT");
  await read(page, "#notice", /The server has stopped/);
  assert.notEqual(
    await page.locator("header dl").evaluate((figures) => getComputedStyle(figures).opacity),
    "1",
  );
  await watcher.exit;

  const second = serve();
  const address = await second.address();
  await page.evaluate(() => (globalThis.isOld = true));
  run(t, "hecsync", "watch", address, "--web", new URL(url).host);
  await read(page, "#title", new RegExp(address));
  await read(page, "#state", /^live$/);
  assert.deepEqual(
    [await page.evaluate(() => globalThis.isOld), await page.locator("#selected").innerText()],
    [undefined, "Entities"],
  );
  second.child.kill("SIGKILL");
  await read(page, "#notice", /Nothing has come from the server for \d s/);
  await read(page, "#notice", /the peer fell silent/);
});

test("F93: the list keeps clicks and the focus while entities come and go", async (t) => {
  const args = ["run", "--workload", "churn", "--observers", 1, "--rate", 5, "--web", ANY_PORT];
  const { page } = await open(t, browser, await start(t, "hecsync", ...args));
  const ids = () =>
    page.locator("#list button").evaluateAll((buttons) => buttons.map((button) => button.dataset.id));
  await until("there is a list", async () => (await ids()).length > 0);
  // In one step, as a button that has no focus may go at any time.
  const focused = await page.evaluate(() => {
    const button = document.querySelector("#list button");
    button.focus();
    return button.dataset.id;
  });
  const before = await ids();
  await until("the others are replaced", async () => !(await ids()).includes(before[1]));
  assert.equal(await page.evaluate(() => document.activeElement.dataset.id), focused);

  await page.locator("#list").hover();
  await page.locator("#list button:not(.gone)").last().hover();
  await page.mouse.down();
  const pressed = await page.evaluate(() => document.activeElement.dataset.id);
  await until("the pressed one has gone", () => page.locator(`#list .gone[data-id="${pressed}"]`).count());
  await page.mouse.up();
  await until("it is selected", () => page.url().endsWith(`entity=${pressed}`));
});

test("F93: a new speed starts nothing, movers keep their colours after a seek, and a reload keeps the selection", async (t) => {
  const { page, faults } = await openMatch(t);
  for (const tick of [300, 0, 450]) {
    await seek(page, tick);
    // Each player is a disc of about 90 pixels.
    await until(
      "the players show as moving",
      async () => (await movers(page)).count > 50 * rowsAt(tick).length,
    );
  }
  await page.locator("#speed").selectOption("4");
  await pick(page);
  const [heading] = await read(page, "#selected", /^Entity \d+$/);
  await page.reload();
  await read(page, "#selected", new RegExp(`^${heading}$`));
  await until("they still show as moving", async () => (await movers(page)).count > 50 * rowsAt(450).length);
  const shown = ["#tick", "#play"].map((id) => page.locator(id).innerText());
  assert.deepEqual(await Promise.all([...shown, page.locator("#speed").inputValue()]), ["450", "Play", "4"]);
  assert.deepEqual(faults, []);
});

test("F94: a phone zooms by a pinch and by buttons, and the keyboard keeps its place", async (t) => {
  const { page, faults } = await openMatch(t, PHONE);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), PHONE.viewport.width);
  const all = await until("the players are drawn", async () => (await movers(page)).count);
  await pinch(page);
  await until("some are out of sight", async () => (await movers(page)).count < all * 0.7);
  for (let step = 0; step < 4; step++) await page.locator("#zoom-out").tap();
  await until("they are back", async () => (await movers(page)).count > all * 0.7);
  for (let step = 0; step < 4; step++) await page.locator("#zoom-in").tap();
  await until("some are out of sight", async () => (await movers(page)).count < all * 0.7);

  const focus = () => page.evaluate(() => document.activeElement.textContent);
  await page.locator("#list button").nth(2).focus();
  const name = await focus();
  await page.keyboard.press("Enter");
  assert.equal(await focus(), "Back to list");
  await page.keyboard.press("Enter");
  assert.equal(await focus(), name);
  assert.deepEqual(faults, []);
});

test("F94: behind a proxy it says how to allow that origin, and then works", async (t) => {
  let upstream;
  const front = createServer((incoming, outgoing) => {
    const { method, headers } = incoming;
    // As a proxy that ends TLS passes them on.
    const secured = {
      ...headers,
      host: "worlds.example",
      ...(headers.origin && { origin: "https://worlds.example" }),
    };
    const forward = request(`${upstream}${incoming.url}`, { method, headers: secured }, (answer) =>
      answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers)),
    );
    forward.on("error", () => outgoing.destroy()).end();
  });
  await once(front.listen(0, "127.0.0.1"), "listening");
  t.after(() => front.close().closeAllConnections());
  const args = ["play", await record(t, "--trace", FOOTBALL, "--ticks", 50), "--web", ANY_PORT];

  upstream = await start(t, "hecsync", ...args);
  const { page } = await open(t, browser, `http://127.0.0.1:${front.address().port}`);
  await read(page, "body", /--allow-origin https:\/\/worlds.example$/);
  upstream = await start(t, "hecsync", ...args, "--allow-origin", "https://worlds.example");
  await page.reload();
  await read(page, "#tick", /^49$/);
  await seek(page, 7);
});
