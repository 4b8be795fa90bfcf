// Chromium through its own protocol. Playwright keeps every page visible, and so cannot hide or freeze one.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { chromiumPath, scratch, until } from "./support.js";

const FLAGS = [
  ...["--headless", "--disable-gpu", "--no-first-run", "--remote-debugging-pipe"],
  ...["--disable-background-networking", "--disable-component-update", "--disable-sync"],
  ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
];

/** Returns the function that opens a tab in front of the others. */
export function plainBrowser(t) {
  // The browser must end before its folder goes.
  t.after(() => Promise.all([once(child, "exit"), void send("Browser.close")]));
  const stdio = ["ignore", "ignore", "ignore", "pipe", "pipe"];
  const child = spawn(chromiumPath(), [...FLAGS, `--user-data-dir=${scratch(t)}`, "about:blank"], { stdio });
  const answers = new EventEmitter();
  let [unread, lastId] = ["", 0];
  child.stdio[4].setEncoding("utf8").on("data", (text) => {
    const messages = (unread + text).split("\0");
    unread = messages.pop();
    for (const message of messages.map((json) => JSON.parse(json))) answers.emit(String(message.id), message);
  });
  async function send(method, params = {}, sessionId = undefined) {
    child.stdio[3].write(`${JSON.stringify({ id: ++lastId, method, params, sessionId })}\0`);
    const [{ result, error }] = await once(answers, String(lastId));
    assert(!error && !result.exceptionDetails, JSON.stringify(error ?? result));
    return result;
  }
  return async (url) => {
    const { targetId } = await send("Target.createTarget", { url });
    const { sessionId } = await send("Target.attachToTarget", { targetId, flatten: true });
    const evaluate = async (act, argument) => {
      const expression = `(${act})(${JSON.stringify(argument)})`;
      return (
        await send("Runtime.evaluate", { expression, awaitPromise: true, returnByValue: true }, sessionId)
      ).result.value;
    };
    await until("the tab has loaded", () =>
      evaluate((url) => location.origin === url && document.readyState === "complete", url).catch(
        () => false,
      ),
    );
    return {
      evaluate,
      send: (method, params) => send(method, params, sessionId),
      close: () => send("Target.closeTarget", { targetId }),
    };
  };
}
