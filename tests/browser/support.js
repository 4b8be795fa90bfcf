// Starts programs and pages, and looks at the map as a user does: by its pixels.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

export const ROOT = path.join(import.meta.dirname, "../..");
export const PACKAGE = path.join(ROOT, "crates/hecsync-web/js");
export const TARGET = path.resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target");
export const ANY_PORT = "127.0.0.1:0";
export const TRANSPORTS = ["webtransport", "websocket"];
export const PHONE = {
  viewport: { width: 390, height: 844 },
  deviceScaleFactor: 2,
  hasTouch: true,
  isMobile: true,
};
const BUILD = path.join(TARGET, process.env.HECSYNC_PROFILE ?? "debug");
/** Only a hang takes this long. */
const PATIENCE_MS = 60_000;

export function chromiumPath() {
  const onPath = (process.env.PATH ?? "")
    .split(path.delimiter)
    .map((folder) => path.join(folder, "chromium"));
  const found = process.env.CHROMIUM ?? onPath.find(existsSync);
  assert(found, "put chromium on PATH, or set CHROMIUM");
  return found;
}

export function launch(...args) {
  return chromium.launch({ executablePath: chromiumPath(), args: ["--disable-gpu", ...args] });
}

/** One of the real traces, which are not part of the repository. */
export function trace(name) {
  const file = path.join(process.env.HECSYNC_SHARED ?? path.join(ROOT, "../shared"), "data", name);
  assert(existsSync(file), `${file} is missing; set HECSYNC_SHARED`);
  return file;
}

export function scratch(t) {
  const folder = mkdtempSync(path.join(tmpdir(), "hecsync-"));
  t.after(() => rmSync(folder, { recursive: true, maxRetries: 10 }));
  return folder;
}

export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** Runs a built program until the test ends. `address()` is that on its next line, and `log` its errors so far. */
export function run(t, program, ...args) {
  const child = spawn(path.join(BUILD, program), args.map(String), { stdio: ["ignore", "pipe", "pipe"] });
  t.after(() => child.kill("SIGKILL"));
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const process = {
    child,
    log: "",
    exit: once(child, "close").then(([code]) => code),
    async address() {
      const { value } = await lines.next();
      assert(value, `${program} ended: ${process.log}`);
      return value.replace(/^\w+ on /, "");
    },
  };
  child.stderr.on("data", (text) => (process.log += text));
  return process;
}

/** The address on a program's first line. */
export function start(t, program, ...args) {
  return run(t, program, ...args).address();
}

/** Runs `hecsync` to its end. */
export async function complete(t, ...args) {
  const process = run(t, "hecsync", ...args);
  assert.equal(await process.exit, 0, process.log);
}

/** `hecsync serve --browsers`, with its address for UDP and its URL. */
export async function serve(t, ...args) {
  const server = run(t, "hecsync", "serve", "--listen", ANY_PORT, "--browsers", ANY_PORT, ...args);
  return Object.assign(server, { udp: await server.address(), url: await server.address() });
}

/** Another site: it serves a folder, and an empty page at its top. */
export async function site(t, folder) {
  const types = { ".js": "text/javascript", ".wasm": "application/wasm", ".html": "text/html" };
  const server = createServer(async ({ url }, response) => {
    const body =
      url === "/"
        ? '<link rel="icon" href="data:,">'
        : await readFile(path.join(folder, url)).catch(() => null);
    response.writeHead(body === null ? 404 : 200, {
      "content-type": types[path.extname(url)] ?? "text/html",
    });
    response.end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** Opens a page. `faults` gathers script errors, dialogs and requests to any other place. */
export async function open(t, browser, url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 760 }, ...options });
  t.after(() => page.close());
  page.setDefaultTimeout(PATIENCE_MS);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "console",
    (message) => ["error", "warning"].includes(message.type()) && faults.push(message.text()),
  );
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on(
    "request",
    (request) => request.url().startsWith(`${new URL(url).origin}/`) || faults.push(request.url()),
  );
  await page.goto(url);
  return { page, faults };
}

/** An empty page of `origin`, with the package's `connect`, and `next(client, type)` for one event. */
export async function openPackage(t, browser, origin) {
  const { page } = await open(t, browser, origin);
  await loadPackage(page);
  return page;
}

export function loadPackage(page) {
  return page.evaluate(async () => {
    globalThis.connect = (await import("/index.js")).connect;
    globalThis.next = (client, type, matches = () => true) =>
      new Promise((resolve) => client.on(type, (event) => matches(event) && resolve(event)));
  });
}

/** Moves two fingers apart, about the middle of the map. */
export async function pinch(page) {
  const session = await page.context().newCDPSession(page);
  const { x, y, width, height } = await page.locator("#map").boundingBox();
  const fingers = (reach) => [-1, 1].map((side) => ({ x: x + width / 2 + side * reach, y: y + height / 2 }));
  await session.send("Input.dispatchTouchEvent", { type: "touchStart", touchPoints: fingers(30) });
  for (const reach of [60, 90, 120]) {
    await session.send("Input.dispatchTouchEvent", { type: "touchMove", touchPoints: fingers(reach) });
  }
  await session.send("Input.dispatchTouchEvent", { type: "touchEnd", touchPoints: [] });
}

/**
 * Asks until there is an answer.
 */
export async function until(what, ask) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline;) {
    const answer = await ask();
    if (answer) return answer;
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  throw new Error(`gave up waiting until ${what}`);
}

/**
 * The map's pixels in the colours of moving entities: how many, their mean, a digest, and the most central.
 */
export function movers(page) {
  return page.locator("#map").evaluate((/** @type {HTMLCanvasElement} */ map) => {
    // Reading a copy leaves the page's own canvas as it is set up.
    const copy = /** @type {OffscreenCanvasRenderingContext2D} */ (
      new OffscreenCanvas(map.width, map.height).getContext("2d")
    );
    copy.drawImage(map, 0, 0);
    const { data } = copy.getImageData(0, 0, map.width, map.height);
    let [count, x, y, digest] = [0, 0, 0, 0];
    let [central, least] = [{ x: 0, y: 0 }, Infinity];
    for (let pixel = 0; pixel < data.length / 4; pixel++) {
      const at = pixel * 4;
      const saturation =
        Math.max(data[at], data[at + 1], data[at + 2]) - Math.min(data[at], data[at + 1], data[at + 2]);
      if (data[at + 3] < 255 || saturation < 80) continue;
      count++;
      const place = { x: pixel % map.width, y: Math.floor(pixel / map.width) };
      const distance = Math.hypot(place.x - map.width / 2, place.y - map.height / 2);
      if (distance < least) [central, least] = [place, distance];
      x += place.x;
      y += place.y;
      digest = (Math.imul(digest, 31) + pixel) | 0;
    }
    return { count, x: x / count, y: y / count, digest, central };
  });
}

/** Waits until this many pixels show moving entities, and then until they change. */
export async function seeMotion(page, pixels) {
  const first = await until("entities are drawn", async () => {
    const seen = await movers(page);
    return seen.count >= pixels && seen;
  });
  await until("they move", async () => (await movers(page)).digest !== first.digest);
}

export function read(page, selector, pattern) {
  return until(`${selector} shows ${pattern}`, async () =>
    (await page.locator(selector).innerText()).replace(/\s+/g, " ").match(pattern),
  );
}

/** Clicks on what is drawn, until the entity has not moved away meanwhile. */
export function pick(page) {
  return until("a click selects an entity", async () => {
    await page.locator("#map").click({ position: (await movers(page)).central });
    return page.locator("#fields").isVisible();
  });
}
