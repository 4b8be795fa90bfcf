// A recording's controls.

import { control } from "./api.js";
import { element, setText, typed } from "./dom.js";

/** @import {Timeline} from "./api.js" */

export class Playback {
  #slider = typed("slider", HTMLInputElement);
  #box = typed("go-to", HTMLInputElement);
  #speed = typed("speed", HTMLSelectElement);
  #isPlaying = false;
  /** Commands not yet sent, by kind, so that a dragged slider sends only its latest place. @type {Map<string, string>} */
  #commands = new Map();

  constructor() {
    const [commands, speed] = [this.#commands, this.#speed];
    this.#slider.addEventListener("input", () => commands.set("place", `seek?tick=${this.#slider.value}`));
    const seekToBox = () => {
      if (this.#box.value !== "")
        commands.set("place", `seek?tick=${Math.max(0, Math.round(this.#box.valueAsNumber))}`);
    };
    this.#box.addEventListener("change", seekToBox);
    this.#box.addEventListener("keydown", ({ key }) => key === "Enter" && seekToBox());
    speed.addEventListener("change", () => commands.set("speed", `speed?speed=${speed.value}`));
    element("play").addEventListener("click", () =>
      commands.set("state", this.#isPlaying ? "pause" : `play?speed=${speed.value}`),
    );
  }

  /** @returns {Promise<void>} */
  async send() {
    for (const [kind, command] of this.#commands) {
      this.#commands.delete(kind);
      await control(command);
    }
  }

  /** @param {Timeline} timeline @param {?number} tick */
  show({ first, last, playing, speed }, tick) {
    this.#isPlaying = playing;
    element("timeline").hidden = false;
    setText(element("play"), playing ? "Pause" : "Play");
    setText(element("first"), String(first));
    setText(element("last"), String(last));
    for (const input of [this.#slider, this.#box]) Object.assign(input, { min: first, max: last });
    if (speed === null && this.#commands.size === 0)
      this.#commands.set("state", `play?speed=${this.#speed.value}`);
    if (this.#commands.size > 0) return;
    if (!this.#slider.matches(":active")) this.#slider.value = String(tick);
    if (this.#box !== document.activeElement) this.#box.value = String(tick);
    if (this.#speed.value !== String(speed)) this.#speed.value = String(speed);
  }
}
