// Which pages get in, over what, and with which certificate.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import path from "node:path";
import { after, test } from "node:test";
import { proxy } from "./proxy.js";
import {
  PACKAGE,
  TRANSPORTS,
  launch,
  open,
  openPackage,
  read,
  scratch,
  serve,
  site,
  start,
  until,
} from "./support.js";

const browser = await launch();
after(() => browser.close());

/** The transport that the page got, or why it got none. */
function attempt(page, url, options) {
  const act = ([url, options]) =>
    connect(url, { token: "sesame", ...options }).then(
      (client) => (globalThis.last = client).transport,
      (error) => error.message,
    );
  return page.evaluate(act, [url, options]);
}

test("WebTransport comes first, and WebSocket where UDP is blocked or the browser lacks it", async (t) => {
  const origin = await site(t, PACKAGE);
  const [page, url] = [await openPackage(t, browser, origin), await start(t, "examples/echo", origin)];
  await until("it gets WebTransport", async () => (await attempt(page, url)) === "webtransport");
  const blocked = `http://${(await proxy(t, url, { loss: 1 })).address}`;
  assert.equal(await attempt(page, blocked), "websocket");
  assert.match(
    await attempt(page, blocked, { transport: "webtransport", timeoutMs: 1500 }),
    /WebTransport: no answer/,
  );
  await page.evaluate(() => delete globalThis.WebTransport);
  assert.equal(await attempt(page, url), "websocket");
});

test("a page of an origin that is not listed is told so, and cannot go around the check", async (t) => {
  const [listed, other] = [await site(t, PACKAGE), await site(t, PACKAGE)];
  const { url } = await serve(t, "--wait-for", 9, "--allow-origin", listed);
  const offer = await (await fetch(`${url}/hecsync/offer`)).text();
  for (const origin of [listed, other]) {
    const page = await openPackage(t, browser, origin);
    if (origin === other)
      assert.match(await attempt(page, url), new RegExp(`does not allow the origin ${other}$`));
    await page.route("**/hecsync/offer", (route) =>
      route.fulfill({ body: offer, headers: { "access-control-allow-origin": "*" } }),
    );
    for (const transport of TRANSPORTS) {
      assert.match(
        await attempt(page, url, { transport }),
        origin === listed ? /^web/ : /^cannot connect .*: Web/,
      );
    }
  }
});

test("pages connect across renewals of the certificate, and stay connected", async (t) => {
  const origin = await site(t, PACKAGE);
  const [page, url] = [await openPackage(t, browser, origin), await start(t, "examples/echo", origin)];
  const hashes = async () =>
    (await (await fetch(`${url}/hecsync/offer`)).json()).certificateHashes.map(String);
  assert.equal(await attempt(page, url, { transport: "webtransport", role: "player" }), "webtransport");
  await page.evaluate(() => (globalThis.first = globalThis.last));
  const first = await hashes();
  await until("both certificates are replaced", async () =>
    (await hashes()).every((hash) => !first.includes(hash)),
  );
  assert.equal(await attempt(page, url, { transport: "webtransport" }), "webtransport");
  assert.equal(await page.evaluate(() => globalThis.first.request("Halve", 6)), 3);
});

test("with a certificate from files, the viewer runs on https", async (t) => {
  const [chain, key] = ["chain.pem", "key.pem"].map((name) => path.join(scratch(t), name));
  const subject = ["-subj", "/CN=localhost", "-out", chain, "-keyout", key];
  execFileSync("openssl", ["req", "-x509", "-newkey", "rsa:2048", "-nodes", ...subject], { stdio: "ignore" });
  const { url } = await serve(t, "--workload", "broadcast", "--browsers-cert", chain, "--browsers-key", key);
  assert.match(url, /^https:/);
  const { page } = await open(t, browser, url, { ignoreHTTPSErrors: true });
  await read(page, "#entities", /^10,000$/);
});
