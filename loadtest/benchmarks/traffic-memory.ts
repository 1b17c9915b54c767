/** The traffic workflow over ten times the input of `traffic-file`, while 16,000 vehicles come and go. */
import { percentile, report } from '../support/report.js';
import { buildTown, checkOutput } from '../support/town.js';
import { start } from '../support/workbench.js';

const town = buildTown(1500);
const runtime = await start(town.folder, 1);
const fifths: number[][] = [[], [], [], [], []];
const sampler = setInterval(() => {
  const detected =
    runtime
      .workflow()
      .status()
      .services.find(({ name }) => name === 'vehicle-detection')?.in ?? 0;
  fifths[Math.min(4, Math.floor((5 * detected) / town.fixes))].push(process.memoryUsage.rss() / 1e6);
}, 100);
await runtime.finished;
clearInterval(sampler);
await runtime.stop();

await checkOutput(town);
const medians = fifths.map((samples) => percentile(samples, 0.5));
for (const [index, median] of medians.entries()) report(`median resident memory, fifth ${index + 1}`, median, 'MB');
// The first fifth is still filling the state that vehicles keep for five minutes.
report('last fifth against the second', (100 * medians[4]) / medians[1], '%', { under: 115 });
