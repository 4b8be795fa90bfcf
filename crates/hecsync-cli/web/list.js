// A list of entities to pick from. It stays put under the pointer, and keeps the focus.

import { setText } from "./dom.js";
import { formatId } from "./frame.js";

/** @import {Entry} from "./api.js" */

/** With those that have gone, and are kept for the pointer's sake. */
const MAX_BUTTONS = 100;

export class EntityList {
  /** @type {Map<string, HTMLButtonElement>} */
  #buttons = new Map();
  #parent;
  #onPick;

  /** @param {HTMLElement} parent @param {(id: bigint) => void} onPick */
  constructor(parent, onPick) {
    this.#parent = parent;
    this.#onPick = onPick;
  }

  /** @param {Entry[]} entries */
  show(entries) {
    const isHeld = this.#parent.matches(":hover, :active");
    const wanted = new Map(entries.map((entry) => [`${entry.id} ${entry.note}`, entry]));
    for (const [key, button] of this.#buttons) {
      button.classList.toggle("gone", !wanted.has(key));
      if (wanted.has(key) || isHeld || button === document.activeElement) continue;
      button.remove();
      this.#buttons.delete(key);
    }
    /** @type {?HTMLElement} */
    let previous = null;
    for (const [key, { id, sourceId, note }] of wanted) {
      let button = this.#buttons.get(key);
      if (!button) {
        if (this.#buttons.size >= MAX_BUTTONS) break;
        button = document.createElement("button");
        button.dataset.id = id;
        button.addEventListener("click", () => this.#onPick(BigInt(id)));
        this.#buttons.set(key, button);
        if (isHeld) this.#parent.append(button);
        else if (previous) previous.after(button);
        else this.#parent.prepend(button);
      }
      setText(button, `${sourceId ?? formatId(BigInt(id))} ${note ?? ""}`.trim());
      previous = button;
    }
  }

  clear() {
    this.#buttons.clear();
    this.#parent.replaceChildren();
  }

  /** Gives the focus to an entity's button, or else to the list. @param {?bigint} id */
  focus(id) {
    ([...this.#buttons.values()].find((button) => button.dataset.id === String(id)) ?? this.#parent).focus();
  }
}
