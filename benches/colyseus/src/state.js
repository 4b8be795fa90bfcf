// The replicated state, in the form that costs Colyseus least.

import { schema, t } from "@colyseus/schema";

/** A move is then one setter and one field. */
export const Entity = schema(
  { pose: t.float64(), z: t.uint16(), health: t.uint16(), kind: t.uint8() },
  "Entity",
);

const SharedState = schema({ entities: t.map(Entity) }, "SharedState");
const FilteredState = schema({ entities: t.map(Entity).view() }, "FilteredState");

/**
 * Entities by slot. Filtering has a cost, so only a workload with views asks for it.
 * @param {import("./motion.js").Header} header
 */
export function newState(header) {
  return header.range === null ? new SharedState() : new FilteredState();
}
