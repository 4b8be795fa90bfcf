// The map of both pages, with its buttons and legend: drawing, the view, and picking.

import { clamp, prepare, roundUp } from "./canvas.js";
import { element, typed } from "./dom.js";
import { ZOOM_STEP, listen } from "./gestures.js";
import { showLegend } from "./panels.js";

/** @import {Colouring} from "./colours.js" */
/** @import {Frame} from "./frame.js" */
/** @typedef {{x: number, y: number, radius: number}} Sight The circle around what is on the screen. */

/** Above this many in view, entities are written as pixels, which is far faster than as shapes. */
const MAX_SHAPES = 1500;
const PICK_RADIUS = 14;
const MIN_SCALE = 1e-9;
const MAX_SCALE = 1e6;

/** @type {WeakMap<string[], Uint32Array>} */
const pixelPalettes = new WeakMap();

/** The colours as the words of an `ImageData`. @param {string[]} palette @returns {Uint32Array} */
function pixelColours(palette) {
  const known = pixelPalettes.get(palette);
  if (known) return known;
  const context = new OffscreenCanvas(palette.length, 1).getContext("2d");
  if (!context) throw new Error("this browser has no canvas");
  palette.forEach((colour, index) => {
    context.fillStyle = colour;
    context.fillRect(index, 0, 1, 1);
  });
  const words = new Uint32Array(context.getImageData(0, 0, palette.length, 1).data.buffer);
  pixelPalettes.set(palette, words);
  return words;
}

export class WorldMap {
  canvas = typed("map", HTMLCanvasElement);
  /** What follows the grid's numbers. */
  unit = "";
  /** @type {?Frame} */
  #frame = null;
  /** @type {Colouring} */
  #colouring = { palette: [], indices: new Uint8Array(), legend: [] };
  /** The world's point in the middle, and CSS pixels to a unit. */
  #view = { x: 0, y: 0, scale: 1 };
  /** Until the user moves the view, it keeps everything in sight. */
  #fitting = true;
  #fitted = false;
  #fittedCount = 0;
  #axis = 1;
  /** @type {?bigint} */
  #selected = null;
  #following = false;
  #request = 0;
  /** @type {?ImageData} */
  #image = null;

  /** @param {(id: ?bigint) => void} onPick */
  constructor(onPick) {
    new ResizeObserver(() => this.#redraw()).observe(this.canvas);
    listen(this.canvas, {
      pan: (dx, dy) => this.#pan(dx, dy),
      zoom: (factor, x, y) => this.#zoom(factor, x, y),
      pick: (at) => onPick(at && this.#nearest(at.x, at.y)),
      fit: () => this.#fit(),
    });
    element("zoom-in").addEventListener("click", () => this.#zoom(ZOOM_STEP));
    element("zoom-out").addEventListener("click", () => this.#zoom(1 / ZOOM_STEP));
    element("fit").addEventListener("click", () => this.#fit());
    element("follow").addEventListener("click", () => this.#follow(!this.#following));
    const plane = typed("plane", HTMLSelectElement);
    this.#axis = Number(plane.value);
    plane.addEventListener("change", () => {
      this.#axis = Number(plane.value);
      this.#fit();
    });
  }

  /** The axis that points up: 1 for y, 2 for z. @returns {number} */
  get up() {
    return this.#axis;
  }

  /** Whether it shows everything, in place of a part that the user has chosen. @returns {boolean} */
  get isFitting() {
    return this.#fitting;
  }

  /** @returns {Sight} */
  get sight() {
    const { x, y, scale } = this.#view;
    return { x, y, radius: this.#halfDiagonal() / scale };
  }

  /** @param {Sight} sight */
  set sight({ x, y, radius }) {
    this.#view = { x, y, scale: clamp(this.#halfDiagonal() / radius, MIN_SCALE, MAX_SCALE) };
    this.#pan(0, 0);
  }

  /** It is drawn in the next animation frame, or by `draw`. @param {Frame} frame @param {Colouring} colouring */
  show(frame, colouring) {
    if (colouring.legend !== this.#colouring.legend) showLegend(element("keys"), colouring.legend);
    [this.#frame, this.#colouring] = [frame, colouring];
    this.#redraw();
  }

  /** @param {?bigint} id */
  select(id) {
    this.#selected = id;
    this.#redraw();
  }

  /** @returns {number} */
  #halfDiagonal() {
    return Math.hypot(this.canvas.clientWidth, this.canvas.clientHeight) / 2;
  }

  /** @param {boolean} following */
  #follow(following) {
    this.#following = following;
    element("follow").ariaPressed = String(following);
    this.#redraw();
  }

  #fit() {
    this.#fitting = true;
    this.#fitted = false;
    this.#follow(false);
  }

  /** @param {bigint} id @returns {?number[]} Its three axes, if it is on the map. */
  #positionOf(id) {
    const frame = this.#frame;
    const index = frame?.ids.indexOf(id) ?? -1;
    return frame && index >= 0
      ? frame.origin.map((origin, axis) => origin + frame.axes[index * 3 + axis])
      : null;
  }

  /** @param {number} dx @param {number} dy In CSS pixels. */
  #pan(dx, dy) {
    this.#view.x -= dx / this.#view.scale;
    this.#view.y += dy / this.#view.scale;
    this.#fitting = false;
    this.#redraw();
  }

  /** Keeps the point under the pointer where it is. @param {number} factor @param {number} [x] @param {number} [y] */
  #zoom(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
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
    // A large world arrives in parts, and the middle of the first is not its own.
    if (!this.#fitted || count > 1.25 * this.#fittedCount + 100) {
      this.#fittedCount = count;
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
    this.#request ||= requestAnimationFrame(() => this.draw());
  }

  draw() {
    cancelAnimationFrame(this.#request);
    this.#request = 0;
    const context = prepare(this.canvas);
    const frame = this.#frame;
    if (!frame) return;
    const selected = this.#selected === null ? null : this.#positionOf(this.#selected);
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
    const { palette, indices } = this.#colouring;
    const [xs, ys, hues] = [new Float32Array(count), new Float32Array(count), new Uint8Array(count)];
    let visible = 0;
    for (let index = 0; index < count; index++) {
      const x = left + axes[index * 3] * scale;
      const y = top - axes[index * 3 + up] * scale;
      if (x < 0 || y < 0 || x >= width || y >= height) continue;
      xs[visible] = x;
      ys[visible] = y;
      hues[visible++] = indices[index];
    }
    if (visible > MAX_SHAPES) return this.#drawPixels(context, xs, ys, hues.subarray(0, visible));
    const radius = clamp(Math.sqrt((width * height) / visible) / 9, 2.2, 6);
    for (let index = 0; index < visible; index++) {
      context.fillStyle = palette[hues[index]];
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
    const [ratio, colours] = [devicePixelRatio, pixelColours(this.#colouring.palette)];
    const size = Math.round(clamp(Math.sqrt((width * height) / hues.length) / 4, ratio, 3 * ratio));
    for (let index = 0; index < hues.length; index++) {
      const colour = colours[hues[index]];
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
    const label = (/** @type {number} */ line) => `${Number((line * step).toPrecision(12))}${this.unit}`;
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
