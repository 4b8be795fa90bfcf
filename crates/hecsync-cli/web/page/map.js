// The map: drawing, panning, zooming and picking.

import { prepare, roundUp } from "./charts.js";

/** @import {Frame} from "./api.js" */

/** Above this many in view, entities are written as pixels, which is far faster than as shapes. */
const MAX_SHAPES = 1500;
const PICK_RADIUS = 14;
const DRAG_THRESHOLD = 4;
const HUES = 24;
const AT_REST = HUES;
/** Ticks without a move until an entity counts as at rest: slow ones do not move in each. */
const REST_AFTER = 12;
const MIN_SCALE = 1e-9;
const MAX_SCALE = 1e6;

const COLOURS = [
  ...Array.from({ length: HUES }, (_, hue) => `hsl(${200 + (hue * 360) / HUES} 80% 66%)`),
  "#8e9bb0",
];

/** The colours as the words of an `ImageData`. @returns {Uint32Array} */
function pixelColours() {
  const context = new OffscreenCanvas(COLOURS.length, 1).getContext("2d");
  if (!context) throw new Error("this browser has no canvas");
  COLOURS.forEach((colour, index) => {
    context.fillStyle = colour;
    context.fillRect(index, 0, 1, 1);
  });
  return new Uint32Array(context.getImageData(0, 0, COLOURS.length, 1).data.buffer);
}

/** @param {number} value @param {number} least @param {number} most @returns {number} */
function clamp(value, least, most) {
  return Math.min(most, Math.max(least, value));
}

export class WorldMap {
  /** @type {?Frame} */
  #frame = null;
  /** Each entity's colour, and how many ticks it has not moved for. */
  #hues = new Uint8Array();
  #rests = new Uint8Array();
  /** The world's point in the middle, and CSS pixels to a unit. */
  #view = { x: 0, y: 0, scale: 1 };
  /** Until the user moves the view, it keeps everything in sight. */
  #fitting = true;
  #fitted = false;
  #axis = 1;
  /** @type {?bigint} */
  #selected = null;
  #following = false;
  #requested = false;
  /** @type {?ImageData} */
  #image = null;
  #pixelColours = pixelColours();

  /** @param {HTMLCanvasElement} canvas @param {(id: ?bigint) => void} onPick */
  constructor(canvas, onPick) {
    this.canvas = canvas;
    new ResizeObserver(() => this.#redraw()).observe(canvas);
    this.#listenToPointer(onPick);
    canvas.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
        this.#zoom(Math.exp(-pixels / 500), event.offsetX, event.offsetY);
      },
      { passive: false },
    );
    canvas.addEventListener("keydown", (event) => {
      const [x, y] = [canvas.clientWidth / 2, canvas.clientHeight / 2];
      /** @type {Record<string, (() => void) | undefined>} */
      const actions = {
        ArrowLeft: () => this.#pan(60, 0),
        ArrowRight: () => this.#pan(-60, 0),
        ArrowUp: () => this.#pan(0, 60),
        ArrowDown: () => this.#pan(0, -60),
        "+": () => this.#zoom(1.5, x, y),
        "-": () => this.#zoom(1 / 1.5, x, y),
        f: () => this.fit(),
        Escape: () => onPick(null),
      };
      if (!event.ctrlKey && !event.metaKey) actions[event.key]?.();
    });
  }

  /** @param {(id: ?bigint) => void} onPick */
  #listenToPointer(onPick) {
    /** @type {?{x: number, y: number, dragging: boolean}} */
    let press = null;
    this.canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      press = { x: event.offsetX, y: event.offsetY, dragging: false };
      this.canvas.setPointerCapture(event.pointerId);
    });
    this.canvas.addEventListener("pointermove", ({ offsetX: x, offsetY: y }) => {
      if (!press || (!press.dragging && Math.hypot(x - press.x, y - press.y) < DRAG_THRESHOLD)) return;
      this.#pan(x - press.x, y - press.y);
      press = { x, y, dragging: true };
    });
    this.canvas.addEventListener("pointerup", () => {
      if (press && !press.dragging) onPick(this.#nearest(press.x, press.y));
      press = null;
    });
    this.canvas.addEventListener("pointercancel", () => (press = null));
  }

  /** @param {Frame} frame */
  show(frame) {
    this.#colour(frame);
    this.#frame = frame;
    this.#redraw();
  }

  /** @param {?bigint} id */
  select(id) {
    this.#selected = id;
    this.#redraw();
  }

  /** @param {boolean} following */
  follow(following) {
    this.#following = following;
    this.#redraw();
  }

  /** @param {number} axis The one that points up: 1 for y, 2 for z. */
  setAxis(axis) {
    this.#axis = axis;
    this.fit();
  }

  fit() {
    this.#fitting = true;
    this.#fitted = false;
    this.#redraw();
  }

  /** @param {bigint} id @returns {?number[]} Its three axes, if it is on the map. */
  positionOf(id) {
    const frame = this.#frame;
    const index = frame?.ids.indexOf(id) ?? -1;
    return frame && index >= 0
      ? frame.origin.map((origin, axis) => origin + frame.axes[index * 3 + axis])
      : null;
  }

  /** Colours entities by their move since the last frame, walking both lists of ids. @param {Frame} frame */
  #colour(frame) {
    const old = this.#frame;
    const hues = new Uint8Array(frame.count).fill(AT_REST);
    const rests = new Uint8Array(frame.count);
    if (old) {
      const up = this.#axis;
      const [shiftX, shiftY] = [frame.origin[0] - old.origin[0], frame.origin[up] - old.origin[up]];
      const elapsed = Math.sign((frame.tick ?? 0) - (old.tick ?? 0));
      for (let index = 0, before = 0; index < frame.count && before < old.count;) {
        const order =
          frame.words[index * 2 + 1] - old.words[before * 2 + 1] ||
          frame.words[index * 2] - old.words[before * 2];
        if (order === 0) {
          const [x, y] = [frame.axes[index * 3], frame.axes[index * 3 + up]];
          const dx = elapsed * (x + shiftX - old.axes[before * 3]);
          const dy = elapsed * (y + shiftY - old.axes[before * 3 + up]);
          // A new origin rounds differently, which is no move.
          const moved = Math.abs(dx) + Math.abs(dy) > (Math.abs(x) + Math.abs(y) + 1) * 5e-7;
          rests[index] = moved ? 0 : Math.min(REST_AFTER, this.#rests[before] + Math.abs(elapsed));
          if (moved) hues[index] = Math.round((Math.atan2(dy, dx) / (2 * Math.PI) + 1) * HUES) % HUES;
          else if (rests[index] < REST_AFTER) hues[index] = this.#hues[before];
        }
        if (order <= 0) index++;
        if (order >= 0) before++;
      }
    }
    this.#hues = hues;
    this.#rests = rests;
  }

  /** @param {number} dx @param {number} dy In CSS pixels. */
  #pan(dx, dy) {
    this.#view.x -= dx / this.#view.scale;
    this.#view.y += dy / this.#view.scale;
    this.#fitting = false;
    this.#redraw();
  }

  /** Keeps the point under the pointer where it is. @param {number} factor @param {number} x @param {number} y */
  #zoom(factor, x, y) {
    const [dx, dy] = [x - this.canvas.clientWidth / 2, y - this.canvas.clientHeight / 2];
    this.#pan(-dx, -dy);
    this.#view.scale = clamp(this.#view.scale * factor, MIN_SCALE, MAX_SCALE);
    this.#pan(dx, dy);
  }

  /** An entity is at `left + x * scale`, `top - y * scale`. @param {number[]} origin */
  #projection(origin) {
    const { x, y, scale } = this.#view;
    const left = this.canvas.clientWidth / 2 + (origin[0] - x) * scale;
    return { left, top: this.canvas.clientHeight / 2 - (origin[this.#axis] - y) * scale, scale };
  }

  /** @param {number} x @param {number} y @returns {?bigint} */
  #nearest(x, y) {
    if (!this.#frame) return null;
    const { count, axes, ids, origin } = this.#frame;
    const { left, top, scale } = this.#projection(origin);
    let [best, least] = [-1, PICK_RADIUS ** 2];
    for (let index = 0; index < count; index++) {
      const distance =
        (left + axes[index * 3] * scale - x) ** 2 + (top - axes[index * 3 + this.#axis] * scale - y) ** 2;
      if (distance < least) [best, least] = [index, distance];
    }
    return best < 0 ? null : ids[best];
  }

  /** Fits everything at first, and later only widens, so that the view does not wobble. @param {Frame} frame */
  #keepInSight({ count, axes, origin }) {
    if (count === 0) return;
    const [width, height, view] = [this.canvas.clientWidth, this.canvas.clientHeight, this.#view];
    const [[west, east], [south, north]] = [0, this.#axis].map((axis) => {
      let [least, most] = [Infinity, -Infinity];
      for (let index = axis; index < count * 3; index += 3) {
        least = Math.min(least, axes[index]);
        most = Math.max(most, axes[index]);
      }
      return [origin[axis] + least, origin[axis] + most];
    });
    if (!this.#fitted) {
      const isPoint = east === west && north === south;
      Object.assign(view, { x: (west + east) / 2, y: (south + north) / 2, scale: isPoint ? 20 : MAX_SCALE });
    }
    const reach = [
      Math.max(view.x - west, east - view.x) / width,
      Math.max(view.y - south, north - view.y) / height,
    ];
    const margin = count < 50 ? 0.38 : 0.46;
    view.scale = clamp(margin / Math.max(...reach), MIN_SCALE, view.scale);
    this.#fitted = true;
  }

  #redraw() {
    if (this.#requested) return;
    this.#requested = true;
    requestAnimationFrame(() => {
      this.#requested = false;
      this.#draw();
    });
  }

  #draw() {
    const context = prepare(this.canvas);
    const frame = this.#frame;
    if (!frame) return;
    const selected = this.#selected === null ? null : this.positionOf(this.#selected);
    if (selected && this.#following) Object.assign(this.#view, { x: selected[0], y: selected[this.#axis] });
    else if (this.#fitting) this.#keepInSight(frame);
    this.#drawEntities(context, frame);
    this.#drawGrid(context);
    if (selected) {
      const { left, top } = this.#projection(selected);
      context.beginPath();
      context.arc(left, top, 11, 0, 2 * Math.PI);
      for (const [strokeStyle, lineWidth] of [
        ["#0b0e14", 6],
        ["#ffffff", 2],
      ]) {
        Object.assign(context, { strokeStyle, lineWidth }).stroke();
      }
    }
  }

  /** @param {CanvasRenderingContext2D} context @param {Frame} frame */
  #drawEntities(context, { count, axes, origin }) {
    const { left, top, scale } = this.#projection(origin);
    const [width, height, up] = [this.canvas.clientWidth, this.canvas.clientHeight, this.#axis];
    const [xs, ys, hues] = [new Float32Array(count), new Float32Array(count), new Uint8Array(count)];
    let visible = 0;
    for (let index = 0; index < count; index++) {
      const x = left + axes[index * 3] * scale;
      const y = top - axes[index * 3 + up] * scale;
      if (x < 0 || y < 0 || x >= width || y >= height) continue;
      xs[visible] = x;
      ys[visible] = y;
      hues[visible++] = this.#hues[index];
    }
    if (visible > MAX_SHAPES) return this.#drawPixels(context, xs, ys, hues.subarray(0, visible));
    const radius = clamp(Math.sqrt((width * height) / visible) / 9, 2.2, 6);
    for (let index = 0; index < visible; index++) {
      context.fillStyle = COLOURS[hues[index]];
      context.beginPath();
      context.arc(xs[index], ys[index], radius, 0, 2 * Math.PI);
      context.fill();
    }
  }

  /** @param {CanvasRenderingContext2D} context @param {Float32Array} xs @param {Float32Array} ys @param {Uint8Array} hues */
  #drawPixels(context, xs, ys, hues) {
    const { width, height } = this.canvas;
    if (this.#image?.width !== width || this.#image.height !== height)
      this.#image = new ImageData(width, height);
    const pixels = new Uint32Array(this.#image.data.buffer).fill(0);
    const ratio = devicePixelRatio;
    const size = Math.round(clamp(Math.sqrt((width * height) / hues.length) / 4, ratio, 3 * ratio));
    for (let index = 0; index < hues.length; index++) {
      const colour = this.#pixelColours[hues[index]];
      const start =
        clamp((ys[index] * ratio - size / 2) | 0, 0, height - size) * width +
        clamp((xs[index] * ratio - size / 2) | 0, 0, width - size);
      for (let row = 0; row < size; row++) {
        for (let column = 0; column < size; column++) pixels[start + row * width + column] = colour;
      }
    }
    context.putImageData(this.#image, 0, 0);
  }

  /** @param {CanvasRenderingContext2D} context */
  #drawGrid(context) {
    const { left, top, scale } = this.#projection([0, 0, 0]);
    const [width, height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    const step = roundUp(80 / scale);
    const gap = step * scale;
    const label = (/** @type {number} */ line) => String(Number((line * step).toPrecision(12)));
    /** @param {number} zero @param {number} length @param {(at: number, line: number) => void} draw */
    const eachLine = (zero, length, draw) => {
      const first = Math.ceil(-zero / gap);
      for (let index = 0; index <= length / gap; index++)
        draw(Math.round(zero + (first + index) * gap), first + index);
    };
    context.fillStyle = "#8e9bb018";
    eachLine(left, width, (x) => context.fillRect(x, 0, 1, height));
    eachLine(top, height, (y) => context.fillRect(0, y, width, 1));
    context.fillStyle = "#8e9bb0";
    eachLine(left, width, (x, line) => x > 40 && context.fillText(label(line), x + 4, height - 6));
    eachLine(top, height, (y, line) => y < height - 20 && context.fillText(label(-line), 6, y - 4));
  }
}
