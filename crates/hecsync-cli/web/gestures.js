// Turns the mouse, fingers and keys on the map into pans, zooms and picks.

const DRAG_THRESHOLD = 4;
const KEY_PAN = 60;
export const ZOOM_STEP = 1.5;

/**
 * All in CSS pixels.
 * @typedef {object} Actions
 * @property {(dx: number, dy: number) => void} pan
 * @property {(factor: number, x?: number, y?: number) => void} zoom About a point, or the middle.
 * @property {(at: ?{x: number, y: number}) => void} pick
 * @property {() => void} fit
 */

/** @param {HTMLElement} surface @param {Actions} actions */
export function listen(surface, { pan, zoom, pick, fit }) {
  /** @type {Map<number, {x: number, y: number}>} */
  const pointers = new Map();
  let isDragging = false;

  surface.addEventListener("pointerdown", ({ button, pointerId, offsetX: x, offsetY: y }) => {
    if (button !== 0) return;
    isDragging = pointers.size > 0;
    pointers.set(pointerId, { x, y });
    surface.setPointerCapture(pointerId);
  });
  surface.addEventListener("pointermove", ({ pointerId, offsetX: x, offsetY: y }) => {
    const from = pointers.get(pointerId);
    if (!from || (!isDragging && Math.hypot(x - from.x, y - from.y) < DRAG_THRESHOLD)) return;
    isDragging = true;
    pointers.set(pointerId, { x, y });
    const other = [...pointers].find(([id]) => id !== pointerId)?.[1];
    if (!other) return pan(x - from.x, y - from.y);
    const [before, after] = [from, { x, y }].map((at) =>
      Math.max(1, Math.hypot(at.x - other.x, at.y - other.y)),
    );
    pan((x - from.x) / 2, (y - from.y) / 2);
    zoom(after / before, (x + other.x) / 2, (y + other.y) / 2);
  });
  surface.addEventListener("pointerup", ({ pointerId }) => {
    const at = pointers.get(pointerId);
    pointers.delete(pointerId);
    if (at && !isDragging) pick(at);
  });
  surface.addEventListener("pointercancel", ({ pointerId }) => pointers.delete(pointerId));
  surface.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
      zoom(Math.exp(-pixels / 500), event.offsetX, event.offsetY);
    },
    { passive: false },
  );

  /** @type {Record<string, (() => void) | undefined>} */
  const keys = {
    ArrowLeft: () => pan(KEY_PAN, 0),
    ArrowRight: () => pan(-KEY_PAN, 0),
    ArrowUp: () => pan(0, KEY_PAN),
    ArrowDown: () => pan(0, -KEY_PAN),
    "+": () => zoom(ZOOM_STEP),
    "=": () => zoom(ZOOM_STEP),
    "-": () => zoom(1 / ZOOM_STEP),
    f: fit,
    F: fit,
    Escape: () => pick(null),
  };
  surface.addEventListener("keydown", (event) => {
    const action = event.ctrlKey || event.metaKey || event.altKey ? undefined : keys[event.key];
    if (action) event.preventDefault();
    action?.();
  });
}
