// A line of the last half minute.

import { prepare, roundUp } from "./canvas.js";

const WINDOW_MS = 30_000;

export class Chart {
  /** @type {{time: number, value: number}[]} */
  #samples = [];

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {HTMLElement} readout
   * @param {{colour: string, leastTop: number, format: (value: number) => string}} style
   */
  constructor(canvas, readout, style) {
    this.canvas = canvas;
    this.readout = readout;
    this.style = style;
  }

  /** @param {number} time @param {number} value */
  add(time, value) {
    const { colour, leastTop, format } = this.style;
    const samples = [...this.#samples.filter((sample) => sample.time >= time - WINDOW_MS), { time, value }];
    this.#samples = samples;
    this.readout.textContent = format(value);

    const context = prepare(this.canvas);
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const top = roundUp(Math.max(leastTop, ...samples.map((sample) => sample.value)));
    const x = (/** @type {number} */ at) => width * (1 - (time - at) / WINDOW_MS);
    const y = (/** @type {number} */ level) => height - 1 - (level / top) * (height - 15);
    context.fillStyle = "#262e3c";
    for (const level of [0, top / 2, top]) context.fillRect(0, Math.round(y(level)), width, 1);
    context.fillStyle = "#8e9bb0";
    context.fillText(format(top), 0, 10);

    context.beginPath();
    for (const sample of samples) context.lineTo(x(sample.time), y(sample.value));
    Object.assign(context, {
      strokeStyle: colour,
      fillStyle: `${colour}26`,
      lineWidth: 1.5,
      lineJoin: "round",
    });
    context.stroke();
    context.lineTo(width, height);
    context.lineTo(x(samples[0].time), height);
    context.fill();
  }
}
