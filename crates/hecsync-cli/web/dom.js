// The page's elements, and the settings that its address keeps.

/**
 * @template {HTMLElement} T
 * @param {string} id @param {new () => T} type @returns {T}
 */
export function typed(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page lacks #${id}`);
  return found;
}

/** @param {string} id @returns {HTMLElement} */
export function element(id) {
  return typed(id, HTMLElement);
}

/** Leaves equal text alone, so that it can be selected. @param {Element} target @param {string} text */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** @param {string} name @returns {?string} */
export function recall(name) {
  return new URLSearchParams(location.hash.slice(1)).get(name);
}

/** Keeps settings across a reload, and in a link. @param {Record<string, ?string>} settings */
export function remember(settings) {
  const kept = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(settings)) {
    if (value) kept.set(name, value);
    else kept.delete(name);
  }
  history.replaceState(null, "", `#${String(kept).replaceAll("%2C", ",")}`);
}

/**
 * Shows how the page is doing. A fault dims the figures, which no longer hold.
 * @param {string} state @param {?string} notice @param {boolean} isFault
 */
export function showState(state, notice, isFault) {
  setText(element("state"), state);
  setText(element("cause"), notice ?? "");
  element("notice").hidden = notice === null;
  document.body.classList.toggle("stale", isFault);
}
