/** The whole traffic workflow, from files to files on one worker, timed from start to stop. */
import { report } from '../support/report.js';
import { buildTown, checkOutput } from '../support/town.js';
import { start } from '../support/workbench.js';

const town = buildTown(150);
const started = performance.now();
const cpuBefore = process.cpuUsage();
const runtime = await start(town.folder, 1);
await runtime.finished;
await runtime.stop();
const seconds = (performance.now() - started) / 1000;
const { user, system } = process.cpuUsage(cpuBefore);

await checkOutput(town);
report('throughput', town.fixes / seconds, 'fixes/s', { atLeast: 20_000 });
report('CPU on all threads', (1000 * (user + system)) / town.fixes, 'ns a fix', { under: 15_000 });
