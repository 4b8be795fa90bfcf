// Joins the program's answers to the map, the panels, the charts and the playback.

import { Refusal, fetchEarlier, fetchEntity, fetchFrame, fetchStatus, find } from "./api.js";
import { Chart } from "./charts.js";
import { DirectionColours, FieldColours } from "./colours.js";
import { element, recall, remember, setText, showState, typed } from "./dom.js";
import { formatId } from "./frame.js";
import { EntityList } from "./list.js";
import { WorldMap } from "./map.js";
import { formatAmount, showBits, showComponents, showEntity } from "./panels.js";
import { Playback } from "./playback.js";

/** @import {FullFrame, Link, Status, Timeline} from "./api.js" */
/** @import {Colouring} from "./colours.js" */

const FRAME_MS = 30;
const ENTITY_MS = 100;
const STATUS_MS = 400;
const RETRY_MS = 1000;
/** The bandwidth is the mean over this long, as ticks come in bursts. */
const BANDWIDTH_SECONDS = 2;
/** A server sends something four times a second, however little happens. */
const SILENCE_SECONDS = 1.5;

/** @param {string} id @param {string} colour @param {number} leastTop @param {(value: number) => string} format @returns {Chart} */
function chart(id, colour, leastTop, format) {
  return new Chart(typed(id, HTMLCanvasElement), element(`${id}-now`), { colour, leastTop, format });
}

const map = new WorldMap(select);
const list = new EntityList(element("list"), select);
const playback = new Playback();
const bandwidth = chart("bandwidth", "#5cc8ff", 1000, (bytes) => formatAmount(bytes, "B/s"));
const roundTrip = chart("round-trip", "#7ee2a8", 10, (ms) => `${Number(ms.toPrecision(3))} ms`);
const loss = chart("loss", "#ffc46b", 5, (percent) => `${Number(percent.toFixed(1))}%`);
const colourBy = typed("colour", HTMLSelectElement);
const query = typed("find-text", HTMLInputElement);

/** @type {?bigint} */
let selected = null;
/** @type {?Status} */
let status = null;
/** @type {?Timeline} */
let timeline = null;
/** The run of the program that the page shows. @type {?number} */
let run = null;
/** Why the program does not answer, while it does not. @type {?string} */
let fault = null;
/** Whether the list has the results of a search. */
let isSearching = false;
/** @type {Link[]} */
let samples = [];
let directions = new DirectionColours();
let fieldColours = new FieldColours();
/** The jump and the plane that `directions` knows of. */
let colouredFor = "";

/** @param {?bigint} id */
function select(id) {
  const [before, hadFocus] = [selected, element("browse").contains(document.activeElement)];
  selected = id;
  map.select(id);
  remember({ entity: id === null ? null : String(id) });
  setText(element("selected"), id === null ? "Entities" : "Entity");
  element("fields").replaceChildren();
  for (const part of ["fields", "clear"]) element(part).hidden = id === null;
  for (const part of ["list", "more", "find"]) element(part).hidden = id !== null;
  if (hadFocus && id === null) list.focus(before);
  else if (hadFocus) element("clear").focus();
}

/** @returns {Promise<void>} */
async function search() {
  const text = query.value.trim();
  const found = text === "" ? null : await find(text);
  if (text !== query.value.trim()) return;
  const exact = found?.listed.find((entry) => entry.exact);
  if (exact) query.value = "";
  isSearching = found !== null && !exact;
  list.clear();
  if (exact) select(BigInt(exact.id));
  if (!found || exact) return showListed();
  list.show(found.listed);
  const shown = found.count > found.listed.length ? `, of which these are the first` : "";
  const matches = `${found.count.toLocaleString("en")} ${found.count === 1 ? "match" : "matches"}${shown}`;
  setText(element("more"), found.count === 0 ? "Nothing in view has that id or value." : matches);
}

function showListed() {
  if (!status || isSearching) return;
  const more = status.entities - status.listed.length;
  list.show(status.listed);
  const rest = more > 0 ? `, and ${more.toLocaleString("en")} more: find one, or click it on the map` : "";
  setText(element("more"), `By ${status.isSource ? "the source's" : "network"} id${rest}`);
}

/** @param {Link} link */
function showLink(link) {
  const time = link.seconds * 1000;
  element("charts").hidden = element("cost").hidden = false;
  const since = samples.findLast(({ seconds }) => seconds <= link.seconds - BANDWIDTH_SECONDS) ?? samples[0];
  if (since) bandwidth.add(time, (link.bytes - since.bytes) / (link.seconds - since.seconds));
  samples = [...samples.filter(({ seconds }) => seconds >= since.seconds), link];
  roundTrip.add(time, link.roundTripMs);
  loss.add(time, link.loss * 100);
  showBits(element("bits"), link.bits);
}

function showHealth() {
  const silence = status?.link?.silentSeconds ?? 0;
  if (fault !== null) return showState("disconnected", `${fault} What is shown is the last that came.`, true);
  if (silence >= SILENCE_SECONDS) {
    return showState("silent", `Nothing has come from the server for ${Math.floor(silence)} s.`, true);
  }
  const notice =
    timeline?.problem ??
    (status?.entities === 0 ? "No entity is in view." : null) ??
    (status?.position === null ? "No component is evidently a position. Name one with --position." : null);
  showState(timeline ? "recording" : status?.paused ? "server paused" : "live", notice, false);
}

/** @param {FullFrame} frame @returns {Promise<Colouring>} */
async function colour(frame) {
  if (frame.field?.name === colourBy.value) return fieldColours.next(frame.field, frame.values);
  const key = `${frame.timeline?.jumps} ${map.up}`;
  if (key !== colouredFor) {
    [directions, colouredFor] = [new DirectionColours(), key];
    for (let index = 0; index < (frame.timeline?.earlier ?? 0); index++) {
      directions.next(await fetchEarlier(index), map.up);
    }
  }
  return directions.next(frame, map.up);
}

/** @returns {Promise<void>} */
async function updateFrame() {
  await playback.send();
  const frame = await fetchFrame(colourBy.value);
  if (run === null) start(frame.run);
  else if (frame.run !== run) return location.reload();
  map.show(frame, await colour(frame));
  setText(element("tick"), String(frame.tick ?? "–"));
  timeline = frame.timeline;
  if (timeline) playback.show(timeline, frame.tick);
  fault = null;
}

/** An id means nothing in another run. @param {number} first */
function start(first) {
  const entity = recall("run") === String(first) ? recall("entity")?.match(/^\d{1,20}$/) : null;
  run = first;
  remember({ run: String(first) });
  select(entity ? BigInt(entity[0]) : null);
}

/** @returns {Promise<void>} */
async function updateEntity() {
  const id = selected;
  if (id === null || fault !== null) return;
  const entity = await fetchEntity(id);
  if (id !== selected) return;
  if (entity) setText(element("selected"), `Entity ${entity.sourceId ?? formatId(id)}`);
  showEntity(element("fields"), id, entity);
}

/** @returns {Promise<void>} */
async function updateStatus() {
  // Only a frame says whether this is still the same run.
  if (fault !== null) return;
  const isFirst = status === null;
  status = await fetchStatus();
  if (isFirst) {
    colourBy.append(...status.fields.map((field) => new Option(field, field)));
    colourBy.value = status.fields.find((field) => field === recall("colour")) ?? "";
  }
  map.unit = status.isSource ? " m" : "";
  document.title = `${status.title} · hecsync`;
  setText(element("title"), status.title);
  setText(element("entities"), status.entities.toLocaleString("en"));
  setText(element("rate"), `${Number(status.tickRate.toPrecision(4))} Hz`);
  showListed();
  element("world").hidden = status.globals.length === 0;
  showComponents(element("globals"), status.globals);
  if (status.link) showLink(status.link);
}

/** The program's last word outlasts the failures that follow it. @param {unknown} error */
function fail(error) {
  console.warn(error);
  fault =
    error instanceof Refusal ? error.message : (fault ?? "The program has stopped, or cannot be reached.");
  showHealth();
}

/**
 * Runs `update` for as long as the page is shown. It rests for at least half the time that one took,
 * so a large world costs frames and not the page's or the program's responsiveness.
 * @param {() => Promise<void>} update @param {number} period @returns {Promise<void>}
 */
async function repeat(update, period) {
  for (;;) {
    await new Promise(requestAnimationFrame);
    const began = performance.now();
    let rest = RETRY_MS;
    try {
      await update();
      showHealth();
      const took = performance.now() - began;
      rest = Math.max(period - took, Math.min(took / 2, RETRY_MS));
    } catch (error) {
      fail(error);
    }
    await new Promise((resolve) => setTimeout(resolve, rest));
  }
}

element("clear").addEventListener("click", () => select(null));
element("find").addEventListener("submit", (event) => {
  event.preventDefault();
  search().catch(fail);
});
query.addEventListener("input", () => query.value === "" && search());
colourBy.addEventListener("change", () => {
  [fieldColours, colouredFor] = [new FieldColours(), ""];
  remember({ colour: colourBy.value });
});

void repeat(updateFrame, FRAME_MS);
void repeat(updateEntity, ENTITY_MS);
void repeat(updateStatus, STATUS_MS);
