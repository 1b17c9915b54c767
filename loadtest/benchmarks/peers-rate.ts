/**
 * The highest rate at which the keyed count keeps up through Mosquitto at QoS 1, with every result right.
 * BENCH_ENGINES, BENCH_RATES (where the search starts), BENCH_SECONDS (of a spell) and BENCH_ROUNDS narrow it.
 */
import { contraflow } from '../peers/contraflow.js';
import { nodeRed } from '../peers/node-red.js';
import { startRig, withRigs } from '../peers/rig.js';
import { brokerAlone } from '../peers/scripts.js';
import { chosenEngines, number } from '../peers/settings.js';
import { report } from '../support/report.js';

const FIRST_RATE = number('BENCH_RATES', 20_000);
const SECONDS = number('BENCH_SECONDS', 3);
const ROUNDS = number('BENCH_ROUNDS', 6);
/** A rate is held if the last result comes within this time after the last fix was due. */
const SLACK_SECONDS = 0.25;

/** Doubles or halves until the limit lies between two rates, and then closes in on it. */
function nextRate({ held, missed }: { held: number; missed: number }): number {
  if (missed === Infinity) return held * 2 || FIRST_RATE;
  return held === 0 ? missed / 2 : Math.sqrt(held * missed);
}

const starts = chosenEngines([contraflow(), nodeRed, brokerAlone]).map((engine) => () => startRig(engine, 'count'));
await withRigs(starts, async (rigs) => {
  await Promise.all(rigs.map((rig) => rig.run(FIRST_RATE * SECONDS, FIRST_RATE)));
  const searches = rigs.map((rig) => ({ rig, held: 0, missed: Infinity }));
  for (let round = 0; round < ROUNDS; round++) {
    for (const search of searches) {
      const rate = nextRate(search);
      const { count, seconds } = await search.rig.run(rate * SECONDS, rate);
      search[seconds <= count / rate + SLACK_SECONDS ? 'held' : 'missed'] = rate;
    }
  }
  for (const { rig, held, missed } of searches) {
    const above = missed === Infinity ? 'none was missed' : `missed ${Math.round(missed).toLocaleString('en-US')}`;
    report(rig.name, held, `msg/s (${above})`);
  }
  if (searches.length < 3) return;
  const [ours, theirs, broker] = searches.map(({ held }) => held);
  if (theirs === 0 || broker === 0) throw new Error('A peer held no rate; lower BENCH_RATES or raise BENCH_ROUNDS');
  report('contraflow', ours / theirs, 'times node-red');
  report('contraflow', ours / Math.min(3 * theirs, broker), 'of 3 times node-red, or of the broker if less', {
    atLeast: 1,
  });
});
