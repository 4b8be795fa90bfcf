// Carries datagrams between a page and a listener. `../src/client.rs` drives the client with it.

/** Some browsers' handshakes hang, and some networks drop UDP in silence. */
const WEBTRANSPORT_PATIENCE_MS = 2000;
/** While the page sends nothing, a datagram of one zero says at this interval that it is there. */
const KEEP_ALIVE_MS = 500;
/** Datagrams that wait for the client, or for the socket. More count as lost. */
const MAX_WAITING = 8192;
const MAX_UNSENT_BYTES = 256 << 10;
/** A longer time makes a timer fire at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

/**
 * @typedef {object} Carrier
 * @property {"webtransport" | "websocket"} kind
 * @property {number} maxDatagramBytes
 * @property {number} overheadBytes
 * @property {(bytes: Uint8Array<ArrayBuffer>) => void} send
 * @property {() => void} close
 */
/** @typedef {{port: number, certificateHashes: number[][]}} Offer */

class Transport {
  /** Why it has ended, once it has. @type {string | undefined} */
  failure;
  /** When the datagram that was last taken came, and when anything last did. */
  arrivedMs = 0;
  heardMs = 0;
  kind;
  maxDatagramBytes;
  overheadBytes;
  #carrier;
  #origin = performance.now();
  #sentMs = 0;
  /** @type {{at: number, bytes: Uint8Array}[]} */
  #waiting = [];
  /** @type {Set<(hasArrived: boolean) => void>} */
  #waiters = new Set();
  /** A message to itself lets a burst gather, and unlike a timer is not slowed in a hidden tab. */
  #wake = new MessageChannel();
  #isWaking = false;
  /** Whether it ended while nothing waited. */
  #isEndUnseen = false;

  /** @param {Carrier} carrier */
  constructor(carrier) {
    this.#carrier = carrier;
    this.kind = carrier.kind;
    this.maxDatagramBytes = carrier.maxDatagramBytes;
    this.overheadBytes = carrier.overheadBytes;
    this.#wake.port1.onmessage = () => {
      this.#isWaking = false;
      for (const waiter of [...this.#waiters]) waiter(true);
    };
  }

  /** @returns {number} */
  nowMs() {
    return performance.now() - this.#origin;
  }

  /** @returns {Uint8Array | undefined} */
  take() {
    const next = this.#waiting.shift();
    if (next) this.arrivedMs = next.at;
    return next?.bytes;
  }

  /** @param {Uint8Array} bytes They are in the module's memory, so they are copied. */
  send(bytes) {
    this.#sentMs = this.nowMs();
    if (this.failure === undefined) this.#carrier.send(bytes.slice());
  }

  /** @param {number} timeoutMs @returns {Promise<boolean>} Whether something has arrived. */
  wait(timeoutMs) {
    if (this.#isEndUnseen) {
      this.#isEndUnseen = false;
      return Promise.resolve(true);
    }
    return new Promise((resolve) => {
      const timer = setTimeout(() => waiter(false), Math.min(timeoutMs, MAX_TIMER_MS));
      const waiter = (/** @type {boolean} */ hasArrived) => {
        clearTimeout(timer);
        this.#waiters.delete(waiter);
        resolve(hasArrived);
      };
      this.#waiters.add(waiter);
      if (this.#waiting.length > 0) this.#notify();
    });
  }

  close() {
    this.end("the page closed the connection");
  }

  /** @param {Uint8Array} bytes */
  deliver(bytes) {
    const at = (this.heardMs = this.nowMs());
    if (at - this.#sentMs > KEEP_ALIVE_MS) this.send(Uint8Array.of(0));
    if (bytes.length > 1 && this.#waiting.length < MAX_WAITING) this.#waiting.push({ at, bytes });
    this.#notify();
  }

  /** @param {string} cause */
  end(cause) {
    if (this.failure !== undefined) return;
    this.failure = cause;
    this.#carrier.close();
    this.#wake.port1.close();
    this.#isEndUnseen = this.#waiters.size === 0;
    for (const waiter of [...this.#waiters]) waiter(true);
  }

  #notify() {
    if (!this.#isWaking) this.#wake.port2.postMessage(null);
    this.#isWaking = true;
  }
}

/** @param {unknown} error @returns {string} */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * @template T
 * @param {Promise<T>} promise @param {AbortSignal} signal @returns {Promise<T>}
 */
function before(promise, signal) {
  return new Promise((resolve, reject) => {
    const giveUp = () => reject(new Error("no answer came in time"));
    if (signal.aborted) giveUp();
    signal.addEventListener("abort", giveUp);
    promise.then(resolve, reject);
  });
}

/** @param {URL} base @param {Offer} offer @param {AbortSignal} signal @returns {Promise<Transport>} */
async function openWebTransport(base, offer, signal) {
  if (!("WebTransport" in globalThis)) {
    throw new Error(isSecureContext ? "this browser lacks it" : "it needs a page on https or localhost");
  }
  const serverCertificateHashes = offer.certificateHashes.map((hash) => ({
    algorithm: "sha-256",
    value: new Uint8Array(hash),
  }));
  const options = serverCertificateHashes.length > 0 ? { serverCertificateHashes } : {};
  const session = new WebTransport(`https://${base.hostname}:${offer.port}/hecsync`, options);
  const closed = session.closed.then(() => "the server closed the connection", messageOf);
  try {
    await before(session.ready, signal);
    const transport = carry(session, closed);
    // The server sends a datagram at once. Without it, the handshake alone proves nothing.
    await before(transport.wait(MAX_TIMER_MS), signal);
    return transport;
  } catch (error) {
    session.close();
    throw error;
  }
}

/** @param {WebTransport} session @param {Promise<string>} closed Why it has ended. @returns {Transport} */
function carry(session, closed) {
  /** @type {WebTransportDatagramDuplexStream & {createWritable?: () => WritableStream}} */
  const datagrams = session.datagrams;
  // By default one datagram may wait each way. These have two names each, by the browser's age.
  for (const limit of [
    "incomingMaxBufferedDatagrams",
    "incomingHighWaterMark",
    "outgoingMaxBufferedDatagrams",
    "outgoingHighWaterMark",
  ]) {
    if (limit in datagrams) Reflect.set(datagrams, limit, MAX_WAITING);
  }
  const writer = (datagrams.createWritable?.() ?? datagrams.writable).getWriter();
  let unsentBytes = 0;
  const transport = new Transport({
    kind: "webtransport",
    maxDatagramBytes: datagrams.maxDatagramSize,
    overheadBytes: 40,
    send(bytes) {
      if (unsentBytes > MAX_UNSENT_BYTES) return;
      const size = bytes.length;
      const done = () => void (unsentBytes -= size);
      unsentBytes += size;
      writer.write(bytes).then(done, done);
    },
    close: () => session.close(),
  });
  const readDatagrams = async () => {
    const reader = datagrams.readable.getReader();
    for (let next; !(next = await reader.read()).done;) transport.deliver(next.value);
  };
  // The server opens a stream only to say why it turns the page away.
  const readRefusal = async () => {
    const { value } = await session.incomingUnidirectionalStreams.getReader().read();
    if (value) transport.end(await new Response(value).text());
  };
  void Promise.allSettled([readDatagrams(), readRefusal()]).then(async () => transport.end(await closed));
  return transport;
}

/** @param {URL} base @param {AbortSignal} signal @returns {Promise<Transport>} */
async function openWebSocket(base, signal) {
  const socket = new WebSocket(new URL("hecsync/socket", base).href.replace(/^http/, "ws"));
  socket.binaryType = "arraybuffer";
  const transport = new Transport({
    kind: "websocket",
    maxDatagramBytes: 1168,
    overheadBytes: 8,
    send(bytes) {
      if (socket.readyState === WebSocket.OPEN && socket.bufferedAmount <= MAX_UNSENT_BYTES)
        socket.send(bytes);
    },
    close: () => socket.close(),
  });
  socket.onmessage = ({ data }) => transport.deliver(new Uint8Array(data));
  socket.onclose = ({ reason }) => transport.end(reason || "the connection was lost");
  const opened = new Promise((resolve, reject) => {
    socket.onopen = resolve;
    socket.onerror = () => reject(new Error("it was refused"));
  });
  await before(opened, signal).catch((error) => {
    transport.close();
    throw error;
  });
  return transport;
}

/** @param {URL} base @param {AbortSignal} signal @returns {Promise<Offer>} */
async function fetchOffer(base, signal) {
  // Only a POST names its origin when that is the server's own.
  const response = await fetch(new URL("hecsync/offer", base), { method: "POST", signal });
  if (response.status === 403) throw new Error(await response.text());
  if (!response.ok) throw new Error(`it answers with status ${response.status}`);
  return response.json();
}

/**
 * @param {string} url @param {string | undefined} only @param {number} timeoutMs
 * @returns {Promise<Transport>}
 */
export async function openTransport(url, only, timeoutMs) {
  const signal = AbortSignal.timeout(Math.min(Math.ceil(timeoutMs), MAX_TIMER_MS));
  /** @type {string[]} */
  const causes = [];
  /** @param {string} what @returns {(error: unknown) => undefined} */
  const note = (what) => (error) => void causes.push(`${what}${messageOf(error)}`);
  const attempt = async () => {
    const base = new URL(url, location.href);
    if (!/^https?:$/.test(base.protocol))
      throw new Error("a server's address starts with http:// or https://");
    base.pathname = base.pathname.replace(/\/?$/, "/");
    const offer = await fetchOffer(base, signal);
    const patience = only
      ? signal
      : AbortSignal.timeout(Math.min(WEBTRANSPORT_PATIENCE_MS, Math.ceil(timeoutMs / 2)));
    const first = only === "websocket" ? undefined : openWebTransport(base, offer, patience);
    const transport = await first?.catch(note("WebTransport: "));
    if (transport || only === "webtransport") return transport;
    return openWebSocket(base, signal).catch(note("WebSocket: "));
  };
  const transport = await attempt().catch(note(""));
  if (!transport) throw new Error(`cannot connect to ${url}: ${causes.join("; ")}`);
  return transport;
}
