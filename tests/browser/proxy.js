// A network between a client and a server, for UDP and TCP: it counts, delays and loses.

import { createSocket } from "node:dgram";
import { once } from "node:events";
import { connect, createServer } from "node:net";

/**
 * A browser is told the server's own port, so the proxy has the same on another loopback `host`.
 * `down` and `up` count payload bytes. `delayMs`, `jitterMs` and `loss` apply to UDP, each way, and can be changed.
 */
export async function proxy(t, server, { host = "127.0.0.2", ...conditions } = {}) {
  const port = Number(server.split(":").at(-1));
  const link = {
    address: `${host}:${port}`,
    down: 0,
    up: 0,
    delayMs: 0,
    jitterMs: 0,
    loss: 0,
    lost: 0,
    ...conditions,
  };
  /** The time that each datagram was really held for. */
  link.heldMs = { down: [], up: [] };
  const [front, backs, streams] = [createSocket({ type: "udp4", recvBufferSize: 4 << 20 }), new Map(), []];
  let [seed, isOpen] = [1, true];
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const pass = (way, bytes, send) => {
    link[way] += bytes.length;
    if (random() < link.loss) return link.lost++;
    const [delay, since] = [link.delayMs + random() * link.jitterMs, performance.now()];
    if (delay === 0) return send();
    setTimeout(() => {
      link.heldMs[way].push(performance.now() - since);
      if (isOpen) send();
    }, delay);
  };
  front.on("message", (bytes, from) => {
    if (!backs.has(from.port)) {
      const back = createSocket({ type: "udp4", recvBufferSize: 4 << 20 }).bind(0, "127.0.0.1");
      back.on("message", (answer) => pass("down", answer, () => front.send(answer, from.port, from.address)));
      backs.set(from.port, back);
    }
    pass("up", bytes, () => backs.get(from.port).send(bytes, port, "127.0.0.1"));
  });
  const listener = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port, host: "127.0.0.1", noDelay: true });
    streams.push(client, upstream);
    for (const [from, to, way] of [
      [client, upstream, "up"],
      [upstream, client, "down"],
    ]) {
      from.on("data", (bytes) => (link[way] += bytes.length)).on("error", () => to.destroy());
      from.pipe(to);
    }
  });
  await once(front.bind(port, host), "listening");
  await once(listener.listen(port, host), "listening");
  t.after(() => {
    isOpen = false;
    for (const open of [front, listener, ...backs.values()]) open.close();
    for (const stream of streams) stream.destroy();
  });
  return link;
}
