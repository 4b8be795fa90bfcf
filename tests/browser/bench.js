// `npm run bench -- frames` or `bytes`: the figures of docs/browsers.md. Build the program with
// --release first, and set HECSYNC_PROFILE=release.

import { replay } from "./replay.js";
import { PHONE, TRANSPORTS, launch, open, read, serve, sleep, trace } from "./support.js";

const SECONDS = 20;
const TRACES = { "crowd-bottleneck": 16, "quake-4on4": 28.6, "road-traffic": 30, football: 10 };

/** Runs `work` with what the helpers need of a test. */
async function scoped(work) {
  const cleanUps = [];
  try {
    return await work({ after: (cleanUp) => cleanUps.push(cleanUp) });
  } finally {
    for (const cleanUp of cleanUps.reverse()) await cleanUp();
  }
}

/** The processor time of all that the page's thread ran between one animation frame and the next, in ms. */
function workPerFrame({ traceEvents }) {
  const frames = traceEvents.filter(({ name }) => name === "FireAnimationFrame");
  const { pid, tid } = frames[0];
  const tasks = traceEvents.filter(
    (event) => event.name === "RunTask" && event.pid === pid && event.tid === tid,
  );
  const work = [0];
  for (const { ts, dur = 0, tdur = dur } of tasks.sort((a, b) => a.ts - b.ts)) {
    work[work.length - 1] += tdur / 1000;
    if (frames.some((frame) => frame.ts >= ts && frame.ts < ts + dur)) work.push(0);
  }
  return work.slice(1, -1).sort((a, b) => a - b);
}

async function frames(browser) {
  console.log(
    "| Screen | Transport | In view | Median: ms | 99th percentile | Frames a second |\n|---|---|--:|--:|--:|--:|",
  );
  for (const [screen, options] of Object.entries({ desktop: {}, phone: PHONE })) {
    for (const transport of TRANSPORTS) {
      await scoped(async (t) => {
        const { url } = await serve(t, "--workload", "crowd");
        const { page } = await open(t, browser, `${url}/#view=1000,1000,312&transport=${transport}`, options);
        await read(page, "#entities", /^(9|10),\d+$/);
        await sleep(2000);
        const box = await page.locator("#map").boundingBox();
        const around = (turn) => [
          box.x + box.width / 2 + 150 * Math.cos(turn),
          box.y + box.height / 2 + 150 * Math.sin(turn),
        ];
        await page.mouse.move(...around(0));
        await page.mouse.down();
        await browser.startTracing(page, {
          categories: ["devtools.timeline", "disabled-by-default-devtools.timeline"],
        });
        for (const start = performance.now(); performance.now() - start < SECONDS * 1000;) {
          await page.mouse.move(...around((performance.now() - start) / 500));
        }
        const [count] = await read(page, "#entities", /.+/);
        const work = workPerFrame(JSON.parse(await browser.stopTracing()));
        const [median, worst] = [0.5, 0.99].map((share) => work[Math.floor(share * work.length)].toFixed(1));
        const name = await page.locator("#title").innerText();
        console.log(
          `| ${screen} | ${name} | ${count} | ${median} | ${worst} | ${Math.round(work.length / SECONDS)} |`,
        );
      });
    }
  }
}

async function bytes(browser) {
  console.log(
    "| Trace | Delivery | UDP: bytes a tick | WebTransport | WebSocket | Both ways: WebTransport | WebSocket |\n|---|---|--:|--:|--:|--:|--:|",
  );
  const row = ([name, rate], delivery) =>
    scoped(async (t) => {
      const ticks = name === "road-traffic" ? 150 : Math.floor(55 * rate);
      const { udp, ...pages } = await replay(t, browser, {
        file: trace(`${name}.csv`),
        rate,
        ticks,
        delivery,
        transports: TRANSPORTS,
      });
      const ratios = [({ down }) => down, ({ down, up }) => down + up].flatMap((of) =>
        TRANSPORTS.map((transport) => `${(of(pages[transport]) / of(udp)).toFixed(2)}×`),
      );
      return `| \`${name}\` | \`${delivery}\` | ${Math.round(udp.down / ticks)} | ${ratios.join(" | ")} |`;
    });
  for (const entry of Object.entries(TRACES)) {
    const rows = await Promise.all(["latest", "every-tick"].map((delivery) => row(entry, delivery)));
    console.log(rows.join("\n"));
  }
}

const benchmark = { frames, bytes }[process.argv[2]];
if (!benchmark) throw new Error("name a benchmark: frames or bytes");
const browser = await launch();
await benchmark(browser).finally(() => browser.close());
