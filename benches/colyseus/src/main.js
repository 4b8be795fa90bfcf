// Runs Colyseus on the motion on standard input, and prints one line of JSON.

import { buffer } from "node:stream/consumers";

import { Motion } from "./motion.js";
import { run } from "./run.js";

const report = run(Motion.parse(await buffer(process.stdin)));
console.log(JSON.stringify(report));
process.exitCode = report.verified ? 0 : 1;
