// Joins the program's answers to the map, the panels, the charts and the time slider.

import { control, fetchEntity, fetchFrame, fetchStatus } from "./api.js";
import { Chart } from "./charts.js";
import { WorldMap } from "./map.js";
import {
  formatAmount,
  formatId,
  parseId,
  setText,
  showBits,
  showComponents,
  showEntity,
  showList,
} from "./panels.js";

/** @import {Link, Status, Timeline} from "./api.js" */

const FRAME_MS = 30;
const ENTITY_MS = 100;
const STATUS_MS = 400;
const RETRY_MS = 1000;

/**
 * @template {HTMLElement} T
 * @param {string} id @param {new () => T} type @returns {T}
 */
function typed(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page lacks #${id}`);
  return found;
}

/** @param {string} id @returns {HTMLElement} */
function element(id) {
  return typed(id, HTMLElement);
}

/** @param {string} id @param {string} colour @param {number} leastTop @param {(value: number) => string} format */
function chart(id, colour, leastTop, format) {
  return new Chart(typed(id, HTMLCanvasElement), element(`${id}-now`), { colour, leastTop, format });
}

const map = new WorldMap(typed("map", HTMLCanvasElement), select);
const bandwidth = chart("bandwidth", "#5cc8ff", 1000, (bytes) => formatAmount(bytes, "B/s"));
const roundTrip = chart("round-trip", "#7ee2a8", 10, (ms) => `${Number(ms.toPrecision(3))} ms`);
const loss = chart("loss", "#ffc46b", 5, (percent) => `${Number(percent.toFixed(1))}%`);
const slider = typed("slider", HTMLInputElement);
const speed = typed("speed", HTMLSelectElement);
const plane = typed("plane", HTMLSelectElement);

/** @type {?bigint} */
let selected = null;
/** @type {?Status} */
let status = null;
/** @type {?Timeline} */
let timeline = null;
/** @type {?{time: number, bytes: number}} */
let lastSample = null;
/** Playback commands not yet sent, by kind, so that a dragged slider sends only its latest place. */
const commands = /** @type {Map<string, string>} */ (new Map());

/** @param {?bigint} id */
function select(id) {
  selected = id;
  map.select(id);
  setText(element("selected"), id === null ? "Entities" : `Entity ${formatId(id)}`);
  element("fields").replaceChildren();
  for (const part of ["fields", "clear"]) element(part).hidden = id === null;
  for (const part of ["list", "find"]) element(part).hidden = id !== null;
}

/** @param {Link} link */
function showLink(link) {
  const time = performance.now();
  element("charts").hidden = element("cost").hidden = false;
  if (lastSample && link.bytes >= lastSample.bytes) {
    bandwidth.add(time, ((link.bytes - lastSample.bytes) * 1000) / (time - lastSample.time));
  }
  lastSample = { time, bytes: link.bytes };
  roundTrip.add(time, link.roundTripMs);
  loss.add(time, link.loss * 100);
  showBits(element("bits"), link.bits);
}

/** @param {Timeline} shown @param {?number} tick */
function showTimeline({ first, last, playing, speed: factor }, tick) {
  element("timeline").hidden = false;
  setText(element("play"), playing ? "Pause" : "Play");
  setText(element("first"), String(first));
  setText(element("last"), String(last));
  Object.assign(slider, { min: first, max: last });
  if (factor === null && commands.size === 0) commands.set("pace", `play?speed=${speed.value}`);
  if (commands.size > 0) return;
  if (!slider.matches(":active")) slider.value = String(tick);
  if (playing && speed.value !== String(factor)) speed.value = String(factor);
}

/** @param {boolean} isLost */
function showState(isLost) {
  const live = status?.paused ? "server paused" : "live";
  setText(element("state"), isLost ? "disconnected" : timeline ? "recording" : live);
  element("state").classList.toggle("lost", isLost);
  const notice =
    timeline?.problem ??
    (status?.entities === 0 ? "No entity is in view." : null) ??
    (status?.position === null ? "No component is evidently a position. Name one with --position." : null);
  element("notice").hidden = notice === null;
  setText(element("notice"), notice ?? "");
}

async function updateFrame() {
  for (const [kind, command] of [...commands]) {
    commands.delete(kind);
    await control(command);
  }
  const frame = await fetchFrame();
  map.show(frame);
  setText(element("tick"), String(frame.tick ?? "–"));
  timeline = frame.timeline;
  if (timeline) showTimeline(timeline, frame.tick);
  showState(false);
}

async function updateEntity() {
  const id = selected;
  if (id === null) return;
  const entity = await fetchEntity(id);
  if (id === selected) showEntity(element("fields"), entity, map.positionOf(id));
}

async function updateStatus() {
  status = await fetchStatus();
  document.title = `${status.title} · hecsync`;
  setText(element("title"), status.title);
  setText(element("entities"), status.entities.toLocaleString("en"));
  setText(element("rate"), `${Number(status.tickRate.toPrecision(4))} Hz`);
  showList(element("list"), status, select);
  element("world").hidden = status.globals.length === 0;
  showComponents(element("globals"), status.globals);
  if (status.link) showLink(status.link);
}

/**
 * Runs `update` for as long as the page is shown. It rests for at least half the time that one took,
 * so a large world costs frames and not the page's or the program's responsiveness.
 * @param {() => Promise<void>} update @param {number} period
 */
async function repeat(update, period) {
  for (;;) {
    await new Promise(requestAnimationFrame);
    const start = performance.now();
    let rest = RETRY_MS;
    try {
      await update();
      const took = performance.now() - start;
      rest = Math.max(period - took, Math.min(took / 2, RETRY_MS));
    } catch (error) {
      console.warn(error);
      showState(true);
    }
    await new Promise((resolve) => setTimeout(resolve, rest));
  }
}

/** @param {boolean} following */
function follow(following) {
  element("follow").ariaPressed = String(following);
  map.follow(following);
}

element("fit").addEventListener("click", () => {
  follow(false);
  map.fit();
});
element("follow").addEventListener("click", () => follow(element("follow").ariaPressed !== "true"));
element("clear").addEventListener("click", () => select(null));
element("find").addEventListener("submit", (event) => {
  event.preventDefault();
  select(parseId(typed("find-id", HTMLInputElement).value));
});
plane.addEventListener("change", () => map.setAxis(Number(plane.value)));
slider.addEventListener("input", () => commands.set("place", `seek?tick=${slider.value}`));
speed.addEventListener("change", () => commands.set("pace", `play?speed=${speed.value}`));
element("play").addEventListener("click", () =>
  commands.set("pace", timeline?.playing ? "pause" : `play?speed=${speed.value}`),
);

void repeat(updateFrame, FRAME_MS);
void repeat(updateEntity, ENTITY_MS);
void repeat(updateStatus, STATUS_MS);
