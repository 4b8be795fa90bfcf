/** An entity's network id. */
export type Id = bigint;

/**
 * A replicated value.
 *
 * | Rust | JavaScript |
 * |---|---|
 * | Floats, and integers of up to 32 bits | `number` |
 * | Wider integers and `NetId` | `bigint`; a safe integer is taken too |
 * | `String`, `char` | `string` |
 * | `Vec<u8>`, a `serde` field | `Uint8Array` |
 * | `Option` | The value, or `null` |
 * | Arrays, lists, sets, tuples, quaternions | An array |
 * | `SyncMap` | A `Map` |
 * | A struct | An object; with one unnamed field, that field |
 * | An enum | `"Variant"`, or `{ Variant: fields }` |
 */
export type Value =
  | boolean
  | number
  | bigint
  | string
  | null
  | Uint8Array
  | Value[]
  | Map<Value, Value>
  | { [field: string]: Value };

export type TransportKind = "webtransport" | "websocket";

/** What is nearer than `range` to `point`. A server that judges in a plane uses the first two axes. */
export interface View {
  point: [number, number] | [number, number, number];
  range: number;
}

export interface ConnectOptions {
  /** A spectator, the default, only watches. A player can also call, send and ask. */
  role?: "spectator" | "player";
  /** What the server's approver is given. */
  token?: string | Uint8Array;
  /** The newest state, which is the default, or every tick, reliably. */
  delivery?: "latest" | "every-tick";
  /** A spectator's first view. */
  view?: View;
  /** The only components that a spectator wants. */
  components?: string[];
  /** The most bytes a second to be sent: 1,600 or more. */
  budget?: number;
  /** Whether a player asks for its entity by itself. By default it does if the game has any prefab. */
  autoPlayer?: boolean;
  /** The `resumeToken` of a connection whose player this one takes over. */
  resume?: Uint8Array;
  /** The only transport to try. By default WebTransport is, and then WebSocket. */
  transport?: TransportKind;
  /** How long connecting may take, and how long the server may be silent: 10,000 by default. */
  timeoutMs?: number;
}

/** Booleans are 0 and 1. What has no column of its own, such as a map, is JSON. */
export type Column =
  | Float32Array
  | Float64Array
  | Int32Array
  | Uint32Array
  | BigInt64Array
  | BigUint64Array
  | Uint8Array
  | string[];

/** One component, with a row for each entity that has it. The arrays are copies, and yours to keep. */
export interface Table {
  /** In rising order. */
  ids: BigUint64Array;
  /** A column for each field, by its dotted path. */
  columns: Record<string, Column>;
  /** For a field that a row may lack, as in an `Option` or a variant: 1 where it has it. */
  present: Record<string, Uint8Array>;
  /** For a list of numbers, whose column holds the items of all rows: where each row's end. */
  listEnds: Record<string, Uint32Array>;
}

export interface Entity {
  prefab: string | null;
  /** The connection that owns it, or `null` for the server. */
  owner: number | null;
  parent: Id | null;
  components: Record<string, Value>;
}

export interface Protocol {
  /** Each component's name, and the names of its columns. */
  components: Record<string, string[]>;
  /** The RPCs' signatures, such as `Gun::fire(i32)`. */
  rpcs: string[];
}

export interface Stats {
  roundTripMs: number;
  /** The share of recent datagrams from the server that was lost. */
  loss: number;
  /** Without the transport's own bytes. */
  bytesReceived: number;
}

/** Where a universal RPC runs. An array lists connections. */
export type Target =
  "Server" | "NotServer" | "Owner" | "NotOwner" | "Me" | "NotMe" | "Everyone" | "ClientsAndHost" | number[];

/** What `Client.on` gives to the listeners of each event. */
export interface Events {
  /** The copy is exactly the server's world at this tick, for as long as the listener runs. */
  tick: { tick: number };
  /** All that it could see at the start has arrived. */
  joined: Record<never, never>;
  spawned: { ids: BigUint64Array };
  /** These were despawned, or left view. */
  despawned: { ids: BigUint64Array };
  changed: { component: string; ids: BigUint64Array };
  inserted: { component: string; id: Id };
  removed: { component: string; id: Id };
  /** This entity is now the connection's player. */
  player: { id: Id };
  owner: { id: Id; owner: number | null };
  parent: { id: Id };
  message: { name: string; value: Value };
  /** An RPC or an effect. `name` is the method's, and `sender` the client that called it, if any. */
  call: { name: string; signature: string; id: Id; sender: number | null; args: Value[] };
  /** Do this, then call `sceneLoaded`. With no listener, that is done at once. */
  scene: { change: "replace" | "load" | "unload"; names: string[] };
  /** The range that the server lets it see. */
  granted: { range: number };
  /** Something was dropped. */
  report: { message: string };
  /** The last event. Every entity has been despawned. */
  disconnected: { reason: string };
}

/** A live copy of what this page may see of a server's world. It keeps itself up to date. */
export interface Client {
  readonly transport: TransportKind;
  readonly protocol: Protocol;
  /** Its id on the server, or `null` once it is disconnected. */
  readonly connection: number | null;
  readonly tickRate: number;
  readonly paused: boolean;
  /** The tick that the whole copy equals, if it equals one now. */
  readonly wholeTick: number | null;
  /** The newest tick of which anything has come. */
  readonly newestTick: number | null;
  readonly player: Id | null;
  /** For `ConnectOptions.resume`, if the server has a grace time. It outlasts the connection. */
  readonly resumeToken: Uint8Array | null;

  /** Returns the function that removes the listener. */
  on<Type extends keyof Events>(type: Type, listener: (event: Events[Type]) => void): () => void;
  /** Throws if the protocol has no such component. */
  table(component: string): Table;
  /** `null` if it is not in view. */
  entity(id: Id): Entity | null;
  /** The world-level values, by component. */
  globals(): Record<string, Value>;
  stats(): Stats;

  /** Moves a spectator's view. */
  setView(view: View): void;
  /** Sends a message, reliably unless told otherwise. Throws if the value is not of its type. */
  send(name: string, value: Value, options?: { reliable?: boolean }): void;
  /** Calls an RPC on an entity, as `fire`, `Gun::fire` or by its signature. A universal one needs a target. */
  call(id: Id, name: string, args?: Value[], target?: Target): void;
  /** Resolves to the answer. Rejects on a refusal, a time-out or the end of the connection. */
  request(name: string, value: Value): Promise<Value>;
  /** Asks for a player, where `autoPlayer` is off. */
  requestPlayer(): void;
  sceneLoaded(): void;
  /** Leaves, after all that was sent reliably. */
  close(): Promise<void>;
}

/**
 * Connects to a server's listener for browsers, and takes the protocol from it. Resolves once the
 * server has approved, and rejects with the cause if it cannot be reached or refuses.
 *
 * ```js
 * const client = await connect("http://127.0.0.1:8080", { view: { point: [0, 0], range: 50 } });
 * client.on("tick", () => console.log(client.table("Position").columns.x));
 * ```
 */
export function connect(url: string | URL, options?: ConnectOptions): Promise<Client>;
