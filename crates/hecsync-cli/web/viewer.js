// A client of the server that has served it: it draws its copy, and asks for what is on the screen.

import { DirectionColours } from "./colours.js";
import { element, recall, remember, setText, showState, typed } from "./dom.js";
import { connect } from "./js/index.js";
import { WorldMap } from "./map.js";
import { Motion } from "./motion.js";
import { formatAmount, showEntity } from "./panels.js";
import { Positions } from "./positions.js";

/** @import {Colouring} from "./colours.js" */
/** @import {Frame} from "./frame.js" */
/** @import {Client, View} from "./js/types.js" */

const RETRY_MS = 2000;
const PANEL_MS = 250;
/** The view that is asked for is this much wider than the screen, so that a pan finds its edge filled. */
const MARGIN = 1.15;
const VIEW_MS = 100;
/** Browsers limit how often the address may change. */
const LINK_MS = 500;
const SILENCE_MS = 1500;

const map = new WorldMap(select);
/** @type {?bigint} */
let selected = null;
let isSource = false;

/** @param {?bigint} id */
function select(id) {
  if (element("card").contains(document.activeElement)) map.canvas.focus();
  selected = id;
  map.select(id);
  element("card").hidden = id === null;
  element("fields").replaceChildren();
}

/** The program's own sources judge a view in x and y, so in any other plane it cannot be narrowed. @returns {boolean} */
function wantsAll() {
  return map.isFitting || (isSource && map.up !== 1);
}

/** @returns {View} */
function wantedView() {
  const { x, y, radius } = map.sight;
  return { point: [x, y], range: wantsAll() ? Infinity : radius * MARGIN };
}

/** Whether a view still covers the screen, without much to spare. @param {View} asked @returns {boolean} */
function isStillGood({ point, range }) {
  if (wantsAll()) return range === Infinity;
  const { x, y, radius } = map.sight;
  return Math.hypot(x - point[0], y - point[1]) + radius <= range && range < radius * MARGIN ** 2;
}

/** One connection, as the page shows it. */
class Session {
  #client;
  #positions;
  #motion = new Motion();
  #directions = new DirectionColours();
  /** @type {Colouring | undefined} */
  #colouring;
  /** @type {?Frame} */
  #drawn = null;
  #count = 0;
  #asked;
  /** Whether the copy has changed since it was last read, and the newest tick that it had then. */
  #isChanged = true;
  /** @type {?number} */
  #tick = null;
  #due = { view: 0, panels: 0 };
  /** The bytes that had come by each of the last updates of the panels. @type {{time: number, bytes: number}[]} */
  #samples = [];

  /** @param {Client} client @param {View} asked */
  constructor(client, asked) {
    this.#client = client;
    this.#asked = asked;
    this.#positions = new Positions(client, recall("position"));
    for (const type of /** @type {const} */ (["tick", "spawned", "despawned"])) {
      client.on(type, () => (this.#isChanged = true));
    }
    setText(element("title"), client.transport === "websocket" ? "WebSocket" : "WebTransport");
    requestAnimationFrame((time) => this.#frame(time));
  }

  /** @param {number} time */
  #frame(time) {
    const client = this.#client;
    if (client.connection === null) return;
    requestAnimationFrame((next) => this.#frame(next));
    // On a slow link a tick may never be whole.
    if (this.#isChanged || client.newestTick !== this.#tick) {
      const frame = this.#positions.read();
      [this.#isChanged, this.#tick, this.#count] = [false, frame.tick, frame.count];
      this.#colouring = this.#directions.next(frame, map.up);
      this.#motion.aim(frame, time);
    }
    const drawn = this.#motion.at(time);
    if (drawn && drawn !== this.#drawn && this.#colouring) {
      map.show((this.#drawn = drawn), this.#colouring);
      map.draw();
    }
    if (time >= this.#due.view && !isStillGood(this.#asked)) {
      client.setView((this.#asked = wantedView()));
      this.#due.view = time + VIEW_MS;
    }
    if (time >= this.#due.panels) {
      this.#showPanels(time);
      this.#due.panels = time + PANEL_MS;
    }
  }

  /** @param {number} time */
  #showPanels(time) {
    const [client, positions] = [this.#client, this.#positions];
    const { bytesReceived: bytes, roundTripMs } = client.stats();
    this.#samples = [...this.#samples.slice(-SILENCE_MS / PANEL_MS), { time, bytes }];
    const [since] = this.#samples;
    isSource = positions.step !== null;
    map.unit = isSource ? " m" : "";
    setText(element("entities"), this.#count.toLocaleString("en"));
    setText(element("tick"), String(this.#tick ?? "–"));
    setText(element("round-trip"), `${Number(roundTripMs.toPrecision(2))} ms`);
    if (time > since.time)
      setText(element("rate"), formatAmount(((bytes - since.bytes) * 1000) / (time - since.time), "B/s"));
    if (selected !== null) showEntity(element("fields"), selected, positions.describe(selected));

    if (bytes === since.bytes && time - since.time >= SILENCE_MS) {
      return showState("silent", "Nothing is coming from the server.", true);
    }
    const notice = !positions.areFound
      ? "No component is evidently a position. Name one by adding #position=NAME to the address."
      : this.#count === 0 && this.#tick !== null
        ? "No entity is in view."
        : null;
    showState(client.paused ? "server paused" : "live", notice, false);
  }
}

/** Resolves when the user has typed a token. @returns {Promise<string>} */
function askForToken() {
  const form = typed("sign-in", HTMLFormElement);
  form.hidden = false;
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      form.hidden = true;
      resolve(typed("token", HTMLInputElement).value);
    };
  });
}

/** Connects, and again whenever the connection ends. @returns {Promise<never>} */
async function stayConnected() {
  let token = recall("token") ?? undefined;
  /** Why the last connection ended, which says more than the failures to make another. @type {?string} */
  let ending = null;
  for (;;) {
    try {
      const [view, transport] = [wantedView(), recall("transport") === "websocket" ? "websocket" : undefined];
      const client = await connect(".", {
        view,
        token,
        transport: /** @type {"websocket" | undefined} */ (transport),
      });
      select(null);
      new Session(client, view);
      ending = await new Promise((resolve) => client.on("disconnected", ({ reason }) => resolve(reason)));
      showState("disconnected", `The connection has ended: ${ending}. Trying again…`, true);
    } catch (error) {
      const cause = String(/** @type {Error} */ (error).message).replace(/^cannot connect to \S+ /, "");
      const isRefused = cause.startsWith("refused");
      if (isRefused || ending === null) showState("disconnected", `Cannot connect: ${cause}.`, true);
      if (isRefused) {
        token = await askForToken();
        continue;
      }
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

/** The view that the address has last been given, or has given. */
let linked = "";

function followLink() {
  const [x, y, radius] = (linked = recall("view") ?? "").split(",").map(Number);
  if ([x, y, radius].every(Number.isFinite) && radius > 0) map.sight = { x, y, radius };
}

function updateLink() {
  const { x, y, radius } = map.sight;
  const decimals = Math.min(20, Math.max(0, 3 - Math.floor(Math.log10(radius))));
  const view = map.isFitting ? "" : [x, y, radius].map((number) => Number(number.toFixed(decimals))).join();
  if (view !== linked) remember({ view: (linked = view) });
}

followLink();
addEventListener("hashchange", followLink);
setInterval(updateLink, LINK_MS);
element("clear").addEventListener("click", () => select(null));
void stayConnected();
