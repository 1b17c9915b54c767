/** RxJS's operators on the engine alone, with no input or output around it: their cost, their memory and their checkpoints. */
import assert from 'node:assert/strict';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import type * as RxJS from 'rxjs';
import { keyedScan, type ServiceDefinition } from '../../src/index.js';
import { rxjs } from '../../src/operators/rxjs/index.js';
import { Batch } from '../../src/runtime/engine/batch.js';
import type { KeyedState } from '../../src/runtime/engine/keyed-state.js';
import { Program } from '../../src/runtime/engine/program.js';
import { Runner } from '../../src/runtime/engine/runner.js';
import { NO_TIME, timeAt } from '../../src/runtime/time/node-time.js';
import { readStateRows } from '../../src/storage/state-rows.js';
import { percentile, report } from '../support/report.js';

interface Fix {
  vehicle: string;
  door: string;
  time: number;
}
type Service = ServiceDefinition<Fix, unknown>;

const rx = rxjs as unknown as typeof RxJS;
const START = 1_700_000_000_000;
const EPOCH = 2000;
const key = ({ vehicle }: Fix): string => vehicle;
const add = (count: number): number => count + 1;

const SCAN: Service = { key, pipeline: (fixes$) => fixes$.pipe(rx.scan(add, 0)) };
const KEYED_SCAN: Service = { key, pipeline: (fixes$) => fixes$.pipe(keyedScan('count', add, () => 0)) };
const DOORS: Service = {
  key,
  pipeline: (fixes$) =>
    fixes$.pipe(
      rx.distinctUntilKeyChanged('door'),
      rx.switchMap((fix) => (fix.door === 'open' ? rx.timer(600_000).pipe(rx.map(() => fix)) : rx.EMPTY)),
    ),
};
const GROUPS: Service = { pipeline: (fixes$) => fixes$.pipe(rx.groupBy(key), rx.mergeMap(rx.scan(add, 0))) };

setFlagsFromString('--expose-gc');
const collect = runInNewContext('gc') as () => void;

function usedBytes(): number {
  collect();
  collect();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

function start(service: Service, state?: KeyedState): Runner {
  const module = { definition: service as ServiceDefinition, locate: (): undefined => undefined };
  return new Runner(new Program('bench', module, {}), () => assert.fail('a value left its turn'), state);
}

/** Gives the number of outputs. With `until`, the clock then moves there. */
function feed(
  runner: Runner,
  records: number,
  keys: number,
  door = (_: number): string => 'open',
  until?: number,
): number {
  let outputs = 0;
  for (let first = 0; first < records; first += EPOCH) {
    const input = new Batch();
    for (let n = first; n < Math.min(records, first + EPOCH); n++) {
      input.step(n).push({ vehicle: `van-${n % keys}`, door: door(n), time: START + (n >> 4) }, START + (n >> 4));
    }
    const tick = until === undefined ? undefined : { seq: records, time: timeAt(until) };
    runner.submit({
      node: { id: 1, depth: 1, sideOutputs: [] },
      input,
      time: NO_TIME,
      tick,
      done({ tally, letters }) {
        assert.deepEqual(letters, []);
        outputs += tally.out;
      },
    });
  }
  return outputs;
}

function cpuMicroseconds(work: () => void): number {
  const before = process.cpuUsage();
  work();
  const { user, system } = process.cpuUsage(before);
  return user + system;
}

const RECORDS = 200_000;
const costOf = (runner: Runner): number =>
  cpuMicroseconds(() => assert.equal(feed(runner, RECORDS, 1000), RECORDS)) / RECORDS;
const [stock, own] = [start(SCAN), start(KEYED_SCAN)];
const rounds = Array.from({ length: 12 }, () => [costOf(stock), costOf(own)]).slice(3);
report(
  'scan',
  percentile(
    rounds.map(([cost]) => cost),
    0.5,
  ),
  'µs a record',
);
report(
  'scan against keyedScan',
  percentile(
    rounds.map(([a, b]) => a / b),
    0.5,
  ),
  'times',
  { under: 1.3 },
);

const flapping = start(DOORS);
const flap = (): number => feed(flapping, RECORDS, 1000, (n) => (Math.floor(n / 1000) % 2 ? 'shut' : 'open'));
flap();
report('the door pipeline, with a change at every record', cpuMicroseconds(flap) / RECORDS, 'µs a record');

for (const keys of [10_000, 1_000_000]) {
  const before = usedBytes();
  let runner = start(DOORS);
  feed(runner, keys, keys);
  runner.state.takeChanges(true);
  if (keys === 1_000_000) report('a million open doors', (usedBytes() - before) / keys, 'bytes a key', { under: 600 });
  const pauses = Array.from({ length: 9 }, () => {
    const began = performance.now();
    runner.dispose();
    runner = start(DOORS, runner.state);
    feed(runner, 1, 1);
    return performance.now() - began;
  });
  report(`a swap with ${keys.toLocaleString('en-US')} open doors`, percentile(pauses, 0.5), 'ms', { under: 5 });
  if (keys === 10_000) assert.equal(feed(runner, 1, 1, undefined, START + 3_600_000), keys);
}

const groups = start(GROUPS);
const rowsSaved = (): number => [...readStateRows(groups.state.takeChanges(true))].length;
report('a new group', cpuMicroseconds(() => feed(groups, 100_000, 100_000)) / 100_000, 'µs');
report('the first checkpoint of 100,000 groups', rowsSaved(), 'rows');
report('a record for one of them', cpuMicroseconds(() => feed(groups, 100_000, 1000)) / 100_000, 'µs');
report('a checkpoint after 1,000 of them have changed', rowsSaved(), 'rows', { under: 1002 });
