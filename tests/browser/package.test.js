// The JavaScript package, against a game whose types it has never seen.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import path from "node:path";
import { after, test } from "node:test";
import {
  PACKAGE,
  ROOT,
  TRANSPORTS,
  launch,
  loadPackage,
  open,
  openPackage,
  scratch,
  serve,
  site,
  start,
} from "./support.js";

const browser = await launch();
after(() => browser.close());

/** A page in which `join(options)` gives a player that has its entity, and `sample()` a value of each type. */
async function openGame(t) {
  const origin = await site(t, PACKAGE);
  const [page, url] = [await openPackage(t, browser, origin), await start(t, "examples/echo", origin)];
  await page.evaluate((url) => {
    globalThis.url = url;
    globalThis.join = async (options) => {
      const client = await connect(url, { role: "player", token: "sesame", ...options });
      if (client.player === null) await next(client, "player");
      return client;
    };
    globalThis.sample = () => ({
      flag: true,
      letter: "🦀",
      small: -300,
      large: 2n ** 64n - 1n,
      huge: -(2n ** 100n),
      rounded: 1.3,
      far: 1e12 + 0.4,
      exact: 0.1,
      heading: 3,
      rotation: [0, 0, 0, 1],
      text: "<b>é</b>",
      bytes: new Uint8Array([0, 255]),
      numbers: [7, 4_000_000_000],
      pair: [9, false],
      friend: null,
      shapes: ["Dot", { Circle: 1.5 }, { Line: [-1, 2] }, { Box: { width: 3, label: "x" } }],
      scores: new Map([["__proto__", -2]]),
      tags: [5],
    });
    // Playwright carries no Map.
    globalThis.plain = ({ scores, ...rest }) => ({ ...rest, scores: [...scores] });
    globalThis.failure = async (act) => {
      try {
        await act();
      } catch (error) {
        return error.message;
      }
    };
  }, url);
  return page;
}

for (const transport of TRANSPORTS) {
  test(`${transport}: every type goes to the server and back, as a message and as a component`, async (t) => {
    const page = await openGame(t);
    const { sent, echo, text, held, table, globals } = await page.evaluate(async (transport) => {
      const client = await join({ transport });
      const waits = ["Everything", "Command"].map((type) =>
        next(client, "message", ({ name }) => name === type),
      );
      const inserted = next(client, "inserted", ({ component }) => component === "Everything");
      client.send("Everything", sample(), { reliable: transport === "webtransport" });
      const [echo, text, { id }] = await Promise.all([...waits, inserted]);
      const { columns, present, listEnds } = client.table("Everything");
      const shown = Object.entries(columns).map(([name, column]) => [
        name,
        `${column.constructor.name} ${column}`,
      ]);
      return {
        sent: plain(sample()),
        echo: plain(echo.value),
        text: text.value,
        held: plain(client.entity(id).components.Everything),
        table: { ...Object.fromEntries(shown), present: [...present.friend], ends: [...listEnds.numbers] },
        globals: client.globals(),
      };
    }, transport);
    assert.deepEqual(echo, { ...sent, rounded: 1.25, far: 1e12 + 0.5, heading: Math.fround(Math.PI) });
    assert.deepEqual(held, echo);
    assert.match(
      text,
      /small: -300, large: 18446744073709551615, huge: -1267650600228229401496703205376, rounded: 1.25/,
    );
    assert.match(text, /shapes: \[Dot, Circle\(1.5\), Line\(-1, 2\), Box { width: 3, label: Some\("x"\) }\]/);
    assert.deepEqual(
      ["flag", "small", "large", "rounded", "far", "text", "numbers", "pair.0", "present", "ends"].map(
        (name) => table[name],
      ),
      [
        "Uint8Array 1",
        "Int32Array -300",
        "BigUint64Array 18446744073709551615",
        "Float32Array 1.25",
        "Float64Array 1000000000000.5",
        "Array <b>é</b>",
        "Uint32Array 7,4000000000",
        "Uint32Array 9",
        [0],
        [2],
      ],
    );
    assert.deepEqual(globals, { Motto: "hello" });
  });

  test(`${transport}: calls, requests and events, and a server that blocks`, async (t) => {
    const page = await openGame(t);
    const log = await page.evaluate(async (transport) => {
      const [client, other, log] = [
        await join({ transport, timeoutMs: 2500 }),
        await join({ transport }),
        [],
      ];
      const [me, gun] = [client.player, () => client.entity(me).components.Gun.rounds];
      const [fired, changed] = [next(client, "call"), next(client, "changed")];
      client.call(me, "fire", [3]);
      log.push(
        (await fired).args,
        gun(),
        (await changed).component,
        client.entity(me).owner === client.connection,
      );
      const waved = next(other, "call", ({ name }) => name === "wave");
      client.call(me, "Gun::wave", [], "NotMe");
      log.push((await waved).sender === client.connection, await failure(() => other.call(me, "fire", [1])));
      log.push(await client.request("Halve", 10), await failure(() => client.request("Halve", 3)));

      client.send("Command", "spawn");
      const [id] = (await next(client, "spawned", ({ ids }) => !ids.includes(other.player))).ids;
      client.send("Command", "despawn");
      log.push((await next(client, "despawned")).ids[0] === id, client.entity(id));
      client.send("Command", "scene");
      const { change, names } = await next(client, "scene");
      client.sceneLoaded();
      client.send("Command", "block");
      log.push(change, names, await client.request("Halve", 4), await other.request("Halve", 2));

      client.send("Command", "kick");
      log.push((await next(client, "disconnected")).reason, await failure(() => client.send("Command", "")));
      const [player, resume] = [other.player, other.resumeToken];
      const successor = await join({ transport, resume });
      log.push(successor.player === player);
      const ended = next(successor, "disconnected");
      await successor.close();
      return [...log, (await ended).reason, successor.connection];
    }, transport);
    assert.deepEqual(log, [
      ...[[3, "bang"], 7, "Gun", true, true, "`fire` needs ownership of the entity", 5, "refused: it is odd"],
      ...[true, null, "load", ["cave"], 2, 1, "kicked: as asked"],
      ...[
        "not listening: the server has stopped, or the client is not connected",
        true,
        "the client left",
        null,
      ],
    ]);
  });
}

for (const transport of TRANSPORTS) {
  test(`${transport}: a page gets its player back after a reload, and can leave while a scene waits`, async (t) => {
    const page = await openGame(t);
    const before = await page.evaluate(async (transport) => {
      const client = await join({ transport });
      client.send("Command", "scene");
      await next(client, "scene");
      return { url, player: client.player, resume: [...client.resumeToken] };
    }, transport);
    await page.reload();
    await loadPackage(page);
    const player = await page.evaluate(async ({ url, resume }) => {
      const options = { role: "player", token: "sesame" };
      await (await connect(url, options)).close();
      return (await next(await connect(url, { ...options, resume: new Uint8Array(resume) }), "player")).id;
    }, before);
    assert.equal(player, before.player);
  });
}

test("a mistake throws an error that names it, and the connection goes on", async (t) => {
  const page = await openGame(t);
  const [errors, half] = await page.evaluate(async () => {
    const [client, spectator] = [await join(), await connect(url, { token: "sesame" })];
    const send = (change) => () => client.send("Everything", { ...sample(), ...change });
    const errors = [];
    for (const act of [
      ...[{ small: 40_000 }, { small: 1.5 }, { large: -1 }, { rounded: 1e300 }, { text: undefined }].map(
        send,
      ),
      ...[{ txet: "" }, { shapes: ["Blob"] }, { pair: [1] }, { tags: [5, 5] }].map(send),
      () => client.send("Nothing", 1),
      () => client.call(client.player, "fire"),
      () => client.call(client.player, "fired", [1, ""]),
      () => client.call(client.player, "wave"),
      () => client.call(999n, "fire", [1]),
      () => client.table("Nothing"),
      () => spectator.send("Command", ""),
      () => spectator.setView({ point: [0, NaN], range: 1 }),
      () => connect(url, { token: "other" }),
      () => connect(url, { tokn: "sesame" }),
      () => connect(url, { budget: 5 }),
      () => connect(url, { role: "player", view: { point: [0, 0], range: 1 } }),
      () => connect("localhost:8080"),
      () => connect(location.origin),
    ]) {
      errors.push(await failure(act));
    }
    return [errors, await client.request("Halve", 8)];
  });
  const expected = [
    /`Everything.small` is i16, which cannot hold 40000/,
    /`Everything.small` must be a safe integer/,
    /`Everything.large` is u64, which cannot hold -1/,
    /`Everything.rounded` is f32 with step 0.25, which cannot hold/,
    /`Everything.text` must be a string/,
    /`Everything` has no field `txet`/,
    /`Everything.shapes` must be one of Dot, Circle, Line, Box/,
    /`Everything.pair` must be an array of 2/,
    /`Everything.tags` is SyncSet, which cannot hold \[5, 5\]/,
    /no message `Nothing`/,
    /`fire` must be an array of 1/,
    /`fired` cannot be called from this side/,
    /`wave` needs a target/,
    /no entity with network id 999/,
    /no component `Nothing`/,
    /a spectator cannot do this/,
    /`view.point` must be two or three finite numbers/,
    /refused: wrong token/,
    /no option `tokn`/,
    /`budget` must be 1600 or more/,
    /only a spectator can have the option `view`/,
    /starts with http:\/\/ or https:\/\//,
    /status 404/,
  ];
  expected.forEach((pattern, index) => assert.match(errors[index] ?? "nothing was thrown", pattern));
  assert.equal(half, 4);
});

test("the packed package works in an empty project, with its types", async (t) => {
  const folder = scratch(t);
  const npm = (cwd, ...args) =>
    execFileSync("npm", [...args, "--silent", "--offline"], { cwd, encoding: "utf8" }).trim();
  writeFileSync(path.join(folder, "package.json"), '{ "type": "module" }');
  npm(folder, "install", "--no-audit", `./${npm(PACKAGE, "pack", "--pack-destination", folder)}`);
  const source = `import { connect, type Table } from "hecsync";
    export async function count(url: string): Promise<number> {
      const client = await connect(url, { view: { point: [0, 0], range: Infinity } });
      await new Promise((resolve) => client.on("joined", resolve));
      const table: Table = client.table("Position");
      // @ts-expect-error A tick has no such field.
      client.on("tick", (event) => event.ids);
      return table.columns.x.length;
    }`;
  writeFileSync(path.join(folder, "main.ts"), source);
  const flags = ["--strict", "--target", "es2022", "--module", "nodenext", "main.ts"];
  const tsc = spawnSync(path.join(ROOT, "node_modules/.bin/tsc"), flags, { cwd: folder, encoding: "utf8" });
  assert.equal(tsc.status, 0, tsc.stdout);
  const imports = JSON.stringify({ imports: { hecsync: "/node_modules/hecsync/index.js" } });
  writeFileSync(path.join(folder, "index.html"), `<script type="importmap">${imports}</script>`);

  const origin = await site(t, folder);
  const { url } = await serve(t, "--workload", "broadcast", "--allow-origin", origin);
  const { page } = await open(t, browser, `${origin}/index.html`);
  assert.equal(await page.evaluate(async (url) => (await import("/main.js")).count(url), url), 10_000);
});
