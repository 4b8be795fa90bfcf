// Starts programs and pages, and looks at the map as a user does: by its pixels.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import path from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

/** @import {Browser, Page} from "playwright-core" */
/** @import {TestContext} from "node:test" */

const TARGET = process.env.CARGO_TARGET_DIR ?? path.join(import.meta.dirname, "../../../../target");
const BUILD = path.join(TARGET, process.env.HECSYNC_PROFILE ?? "debug");
/** Only a hang takes this long. */
const PATIENCE_MS = 60_000;

/** @returns {Promise<Browser>} */
export function launch() {
  const onPath = (process.env.PATH ?? "")
    .split(path.delimiter)
    .map((folder) => path.join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  assert(executablePath, "put chromium on PATH, or set CHROMIUM");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * Runs a built program until the test ends.
 * @param {TestContext} t @param {string} program @param {string[]} args
 * @returns {Promise<string>} The address on its first line.
 */
export async function start(t, program, ...args) {
  const child = spawn(path.join(BUILD, program), args, { stdio: ["ignore", "pipe", "inherit"] });
  t.after(() => child.kill("SIGKILL"));
  const lines = createInterface(child.stdout);
  /** @type {string} */
  const line = await new Promise((resolve, reject) => {
    lines.once("line", resolve).once("close", () => reject(new Error(`${program} ended`)));
    child.once("error", reject);
  });
  return line.replace(/^(listening|inspector) on /, "");
}

/** Runs `hecsync` to its end. @param {string[]} args @returns {Promise<void>} */
export async function complete(...args) {
  const child = spawn(path.join(BUILD, "hecsync"), args, { stdio: ["ignore", "ignore", "inherit"] });
  assert.equal(await new Promise((resolve) => child.once("exit", resolve)), 0);
}

/**
 * Opens the inspector. `faults` gathers script errors, dialogs and requests to any other place.
 * @param {TestContext} t @param {Browser} browser @param {string} url
 * @returns {Promise<{page: Page, faults: string[]}>}
 */
export async function open(t, browser, url) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 760 } });
  t.after(() => page.close());
  page.setDefaultTimeout(PATIENCE_MS);
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "console",
    (message) => ["error", "warning"].includes(message.type()) && faults.push(message.text()),
  );
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on("request", (request) => request.url().startsWith(`${url}/`) || faults.push(request.url()));
  await page.goto(url);
  return { page, faults };
}

/**
 * Asks until there is an answer.
 * @template T
 * @param {string} what @param {() => Promise<T | false | null | undefined>} ask @returns {Promise<T>}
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
 * @param {Page} page @returns {Promise<{count: number, x: number, y: number, digest: number, central: {x: number, y: number}}>}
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

/** Waits until this many pixels show moving entities, and then until they change. @param {Page} page @param {number} pixels */
export async function seeMotion(page, pixels) {
  const first = await until("entities are drawn", async () => {
    const seen = await movers(page);
    return seen.count >= pixels && seen;
  });
  await until("they move", async () => (await movers(page)).digest !== first.digest);
}

/** @param {Page} page @param {string} selector @param {RegExp} pattern @returns {Promise<RegExpMatchArray>} */
export function read(page, selector, pattern) {
  return until(`${selector} shows ${pattern}`, async () =>
    (await page.locator(selector).innerText()).replace(/\s+/g, " ").match(pattern),
  );
}

/** Clicks on what is drawn, until the entity has not moved away meanwhile. @param {Page} page @returns {Promise<string>} Its id. */
export function pick(page) {
  return until("a click selects an entity", async () => {
    await page.locator("#map").click({ position: (await movers(page)).central });
    return (await page.locator("#selected").innerText()).match(/^Entity (\d+)/)?.[1];
  });
}
