/* tslint:disable */
/* eslint-disable */

/**
 * One connection, and its copy of the world.
 */
export class Core {
    private constructor();
    free(): void;
    [Symbol.dispose](): void;
    call(id: bigint, name: string, _arguments: any, target: any): void;
    connection(): number | undefined;
    disconnect(): void;
    entity(id: bigint): any;
    flush(): void;
    globals(): any;
    hasEnded(): boolean;
    isPaused(): boolean;
    isWebSocket(): boolean;
    newestTick(): number | undefined;
    static open(url: string, options: any): Promise<Core>;
    player(): bigint | undefined;
    protocol(): any;
    /**
     * Up to the next whole tick.
     */
    receive(wants_changes: boolean): Array<any>;
    requestPlayer(): void;
    request(name: string, value: any): number;
    resumeToken(): Uint8Array | undefined;
    sceneLoaded(): void;
    send(name: string, value: any, reliable: boolean): void;
    setView(view: any): void;
    stats(): any;
    table(component: string): any;
    tickRate(): number;
    wait(timeout_ms: number): Promise<any>;
    wholeTick(): number | undefined;
}

/**
 * A digest of the sources that it was built from, by which `.ci/package` sees that it is current.
 */
export function sourceDigest(): string;

export type InitInput = RequestInfo | URL | Response | BufferSource | WebAssembly.Module;

export interface InitOutput {
    readonly memory: WebAssembly.Memory;
    readonly __wbg_core_free: (a: number, b: number) => void;
    readonly core_call: (a: number, b: bigint, c: number, d: number, e: any, f: any) => [number, number];
    readonly core_connection: (a: number) => number;
    readonly core_disconnect: (a: number) => void;
    readonly core_entity: (a: number, b: bigint) => [number, number, number];
    readonly core_flush: (a: number) => void;
    readonly core_globals: (a: number) => [number, number, number];
    readonly core_hasEnded: (a: number) => number;
    readonly core_isPaused: (a: number) => number;
    readonly core_isWebSocket: (a: number) => number;
    readonly core_newestTick: (a: number) => [number, number];
    readonly core_open: (a: number, b: number, c: any) => any;
    readonly core_player: (a: number) => [number, bigint];
    readonly core_protocol: (a: number) => any;
    readonly core_receive: (a: number, b: number) => any;
    readonly core_request: (a: number, b: number, c: number, d: any) => [number, number, number];
    readonly core_requestPlayer: (a: number) => [number, number];
    readonly core_resumeToken: (a: number) => [number, number];
    readonly core_sceneLoaded: (a: number) => [number, number];
    readonly core_send: (a: number, b: number, c: number, d: any, e: number) => [number, number];
    readonly core_setView: (a: number, b: any) => [number, number];
    readonly core_stats: (a: number) => any;
    readonly core_table: (a: number, b: number, c: number) => [number, number, number];
    readonly core_tickRate: (a: number) => number;
    readonly core_wait: (a: number, b: number) => any;
    readonly core_wholeTick: (a: number) => [number, number];
    readonly sourceDigest: () => [number, number];
    readonly wasm_bindgen__convert__closures_____invoke__h65770456a0d4a33c: (a: number, b: number, c: any, d: any) => void;
    readonly wasm_bindgen__convert__closures_____invoke__h821f6c343f02f6f9: (a: number, b: number, c: any) => [number, number];
    readonly __wbindgen_malloc: (a: number, b: number) => number;
    readonly __wbindgen_realloc: (a: number, b: number, c: number, d: number) => number;
    readonly __wbindgen_free: (a: number, b: number, c: number) => void;
    readonly __wbindgen_exn_store: (a: number) => void;
    readonly __externref_table_alloc: () => number;
    readonly __wbindgen_externrefs: WebAssembly.Table;
    readonly __externref_drop_slice: (a: number, b: number) => void;
    readonly __wbindgen_destroy_closure: (a: number, b: number) => void;
    readonly __externref_table_dealloc: (a: number) => void;
    readonly __wbindgen_start: () => void;
}

export type SyncInitInput = BufferSource | WebAssembly.Module;

/**
 * Instantiates the given `module`, which can either be bytes or
 * a precompiled `WebAssembly.Module`.
 *
 * @param {{ module: SyncInitInput }} module - Passing `SyncInitInput` directly is deprecated.
 *
 * @returns {InitOutput}
 */
export function initSync(module: { module: SyncInitInput } | SyncInitInput): InitOutput;

/**
 * If `module_or_path` is {RequestInfo} or {URL}, makes a request and
 * for everything else, calls `WebAssembly.instantiate` directly.
 *
 * @param {{ module_or_path: InitInput | Promise<InitInput> }} module_or_path - Passing `InitInput` directly is deprecated.
 *
 * @returns {Promise<InitOutput>}
 */
export default function __wbg_init (module_or_path?: { module_or_path: InitInput | Promise<InitInput> } | InitInput | Promise<InitInput>): Promise<InitOutput>;
