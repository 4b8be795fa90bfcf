// The side panels. All that comes from the world is set as text, never as markup.

/** @import {Component, Entity, FieldBits, Status} from "./api.js" */
/** @typedef {{name: string, value: string, kind?: "head" | "trait", share?: number}} Row */

/** As the library prints a `NetId`. @param {bigint} id @returns {string} */
export function formatId(id) {
  return id >> 48n ? `${id >> 48n}:${BigInt.asUintN(48, id)}` : String(id);
}

/** @param {string} text @returns {bigint} */
export function parseId(text) {
  return BigInt.asUintN(
    64,
    text.split(":").reduce((node, part) => (node << 48n) + BigInt(part), 0n),
  );
}

/** @param {number} value @param {string} unit @returns {string} */
export function formatAmount(value, unit) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(value) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

/** Leaves equal text alone, so that it can be selected. @param {Element} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {HTMLElement} parent @param {Row[]} rows */
function showRows(parent, rows) {
  while (parent.children.length > rows.length) parent.lastElementChild?.remove();
  while (parent.children.length < rows.length) {
    parent
      .appendChild(document.createElement("div"))
      .append(document.createElement("span"), document.createElement("span"));
  }
  rows.forEach(({ name, value, kind, share }, index) => {
    const row = /** @type {HTMLElement} */ (parent.children[index]);
    row.className = `row ${kind ?? ""}`;
    row.style.setProperty("--share", `${(share ?? 0) * 100}%`);
    setText(row.children[0], name);
    setText(row.children[1], value);
  });
}

/** A component with one unnamed field takes one row. @param {Component[]} components @returns {Row[]} */
function componentRows(components) {
  return components.flatMap(({ name, fields }) => [
    { name, value: fields.find(([path]) => !path)?.[1] ?? "", kind: "head" },
    ...fields.filter(([path]) => path).map(([path, value]) => ({ name: path, value })),
  ]);
}

/** @param {HTMLElement} parent @param {Component[]} components */
export function showComponents(parent, components) {
  showRows(parent, componentRows(components));
}

/** @param {HTMLElement} parent @param {?Entity} entity @param {?number[]} position */
export function showEntity(parent, entity, position) {
  if (!entity) return showRows(parent, [{ name: "Not in view", value: "", kind: "trait" }]);
  const traits = Object.entries({
    at: position?.map((axis) => axis.toFixed(2)).join(", "),
    prefab: entity.prefab,
    owner: entity.owner === null ? "server" : `connection ${entity.owner}`,
    parent: entity.parent && formatId(BigInt(entity.parent)),
  });
  /** @type {Row[]} */
  const rows = traits.flatMap(([name, value]) => (value ? [{ name, value, kind: "trait" }] : []));
  showRows(parent, [...rows, ...componentRows(entity.components)]);
}

/** @param {HTMLElement} parent @param {FieldBits[]} fields */
export function showBits(parent, fields) {
  const sum = (/** @type {FieldBits[]} */ some) => some.reduce((bits, field) => bits + field.bits, 0);
  const total = sum(fields);
  /** @param {string} name @param {number} bits @returns {Row} */
  const row = (name, bits) => {
    const share = bits / total;
    return { name, value: `${formatAmount(bits, "b")} · ${(share * 100).toFixed(1)}%`, share };
  };
  const groups = [...Map.groupBy(fields, (field) => field.component)].sort((a, b) => sum(b[1]) - sum(a[1]));
  showRows(
    parent,
    groups.flatMap(([name, own]) => [
      { ...row(name, sum(own)), kind: "head" },
      ...own
        .filter(({ field }) => own.length > 1 || !/^0?$/.test(field))
        .map(({ field, bits }) => row(field, bits)),
    ]),
  );
}

/** @param {HTMLElement} parent @param {Status} status @param {(id: bigint) => void} onPick */
export function showList(parent, { listed, entities }, onPick) {
  const key = JSON.stringify(listed);
  if (parent.dataset.key !== key) {
    parent.dataset.key = key;
    const buttons = listed.map(({ id, prefab }) => {
      const button = document.createElement("button");
      button.textContent = `${formatId(BigInt(id))} ${prefab ?? ""}`.trim();
      button.addEventListener("click", () => onPick(BigInt(id)));
      return button;
    });
    parent.replaceChildren(...buttons, document.createElement("small"));
  }
  const more = entities - listed.length;
  setText(
    parent.children[listed.length],
    more > 0 ? `and ${more.toLocaleString("en")} more: click one on the map` : "",
  );
}
