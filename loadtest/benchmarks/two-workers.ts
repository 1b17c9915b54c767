/** A burst of BENCH_FIXES through Mosquitto into the CPU-heavy service, on one worker and on two, BENCH_ROUNDS times. */
import { contraflow } from '../peers/contraflow.js';
import { alternate, startRig, withRigs } from '../peers/rig.js';
import { number } from '../peers/settings.js';
import { percentile, report } from '../support/report.js';

const FIXES = number('BENCH_FIXES', 20_000);
const ROUNDS = number('BENCH_ROUNDS', 3);

const starts = [1, 2].map((workers) => () => startRig(contraflow({ workers }), 'heavy'));
await withRigs(starts, async (rigs) => {
  await alternate(rigs, 1, FIXES / 2, Infinity);
  const [one, two] = (await alternate(rigs, ROUNDS, FIXES, Infinity)).map((spells) =>
    percentile(
      spells.map(({ count, seconds }) => count / seconds),
      0.5,
    ),
  );
  report('one worker', one, 'msg/s');
  report('two workers', two, 'msg/s');
  report('two workers', two / one, 'times one', { atLeast: 1.6 });
});
