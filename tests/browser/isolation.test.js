// G7: a page that is hidden, closed or frozen holds up no one.

import assert from "node:assert/strict";
import { test } from "node:test";
import { plainBrowser } from "./devtools.js";
import { PACKAGE, TRANSPORTS, loadPackage, run, serve, site, until } from "./support.js";

test("G7: hidden, closed and frozen pages hold up no observer, and a hidden one stays current", async (t) => {
  const [openTab, origin] = [plainBrowser(t), await site(t, PACKAGE)];
  const server = await serve(t, "--workload", "broadcast", "--allow-origin", origin, "--wait-for", 9);
  const pages = { hidden: [], closed: [], frozen: [], stuck: [] };
  for (const transport of TRANSPORTS) {
    for (const group of Object.values(pages)) {
      const page = await openTab(origin);
      await loadPackage(page);
      const id = await page.evaluate(
        async ([url, transport]) => {
          const client = await connect(url, { transport, delivery: "every-tick" });
          globalThis.seen = { ticks: [], reason: null };
          client.on("tick", ({ tick }) => globalThis.seen.ticks.push(tick));
          client.on("disconnected", ({ reason }) => (globalThis.seen.reason = reason));
          return client.connection;
        },
        [server.url, transport],
      );
      group.push({ page, id });
    }
  }
  await openTab(origin);
  const watcher = run(t, "hecsync", "watch", server.udp, "--delivery", "every-tick");
  const seen = ({ page }) => page.evaluate(() => ({ ...globalThis.seen, state: document.visibilityState }));
  await until("the pages get ticks", async () => (await seen(pages.stuck[1])).ticks.length > 10);

  for (const { page } of pages.closed) await page.close();
  for (const { page } of pages.frozen) await page.send("Page.setWebLifecycleState", { state: "frozen" });
  // A stopped script is to the server what an endless loop is.
  for (const { page } of pages.stuck)
    await page.send("Debugger.enable").then(() => page.send("Debugger.pause"));
  const isGone = ({ id }, why) => server.log.match(new RegExp(`observer ${id} is gone: (${why})`));
  await until("the closed pages are gone", () =>
    pages.closed.every((page) => isGone(page, "the page was closed|.*failed")),
  );
  const atFreeze = (await seen(pages.hidden[0])).ticks.length;
  // Chromium itself closes a frozen page's WebTransport.
  await until("the frozen pages are gone", () =>
    pages.frozen.every((page) => isGone(page, "the peer fell silent|the page was closed")),
  );
  await until("the stuck pages have timed out", () =>
    pages.stuck.every((page) => isGone(page, "the peer fell silent")),
  );
  // Had the source waited for them, it would have stopped within a few ticks.
  assert((await seen(pages.hidden[0])).ticks.length > atFreeze + 100);

  for (const { page } of pages.frozen) await page.send("Page.setWebLifecycleState", { state: "active" });
  for (const { page } of pages.stuck) await page.send("Debugger.resume");
  for (const page of [...pages.frozen, ...pages.stuck]) {
    await until("a page that goes on learns of its end", async () => (await seen(page)).reason);
  }
  server.child.kill("SIGINT");
  assert.deepEqual([await server.exit, await watcher.exit], [0, 0]);
  const served = Number(server.log.match(/served (\d+) ticks/)[1]);
  for (const page of pages.hidden) {
    const { ticks, reason, state } = await seen(page);
    assert.deepEqual([state, reason, new Set(ticks).size], ["hidden", "the server stopped", served]);
  }
});
