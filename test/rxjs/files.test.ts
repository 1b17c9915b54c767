import { expect, test } from 'vitest';
import { ndjson, readLines, runToEnd, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { oneService } from '../support/services.js';

const START = Date.UTC(2025, 0, 1);
const at = (second: number, more = {}) => ({ vehicle: 'a', time: START + second * 1000, ...more });
const service = (steps: string) => `import { aggregates, fromInput, tumblingWindow } from 'contraflow';
  import * as rx from 'rxjs';
  export default { key: (record) => record.vehicle, pipeline: (in$) => in$.pipe(${steps}) };`;

test.each([
  ['rx.last(), rx.timestamp(), rx.map(({ timestamp }) => timestamp)', [30]],
  [
    "rx.debounceTime(2000), tumblingWindow('w', { size: '30s', aggregate: aggregates.count() }), rx.map(({ start }) => start)",
    [0, 30],
  ],
  ['rx.auditTime(2000), rx.timestamp(), rx.map(({ timestamp }) => timestamp)', [2, 12, 29, 32]],
])('a file ends at the time of its last record: %s', async (steps, seconds) => {
  const folder = scratch({
    'workflow.yaml': oneService('{ type: file, path: in.ndjson, time: time }'),
    'count.ts': service(steps),
    'in.ndjson': ndjson([0, 10, 27, 30].map((second) => at(second))),
  });
  await runToEnd(folder);
  expect(readLines(folder).map((time) => (time - START) / 1000)).toEqual(seconds);
});

function drivers(order: string[], fixes: object[], logins: object[]) {
  const sources = order.map((name) => `  ${name}: { type: file, path: ${name}.ndjson, time: time }`).join('\n');
  return scratch({
    'workflow.yaml': `storage: { journal: 200kB }\nsources:\n${sources}
services:
  named: { from: [fixes, logins], module: ./named.ts }
sinks:
  out: { from: named, type: file, path: out.ndjson }`,
    'named.ts': service(
      "fromInput('fixes'), rx.withLatestFrom(in$.pipe(fromInput('logins'))), rx.map(([fix, { driver }]) => [fix.time, driver])",
    ),
    'fixes.ndjson': ndjson(fixes),
    'logins.ndjson': ndjson(logins),
  });
}

const FIXES = Array.from({ length: 30_000 }, (_, second) => at(second + 0.5));
const LOGINS = Array.from({ length: 1500 }, (_, driver) => at(driver * 20, { driver }));
const NAMED = FIXES.map(({ time }, second) => [time, Math.floor(second / 20)]);

test.each([
  [['fixes', 'logins'], LOGINS],
  [['logins', 'fixes'], LOGINS.toReversed()],
])('two files are merged by time, listed as %j', async (order, logins) => {
  const folder = drivers(order, FIXES, logins);
  await runToEnd(folder);
  expect(readLines(folder)).toEqual(NAMED);
});

test('files that are stopped in the middle of their merge go on with no row lost or repeated', async () => {
  const folder = drivers(['fixes', 'logins'], FIXES, LOGINS.toReversed());
  const { runtime } = await start(folder);
  await until(() => readLines(folder).length > 0);
  await runtime.stop();
  expect(readLines(folder).length).toBeLessThan(NAMED.length);
  const { sources } = await runToEnd(folder);
  expect([readLines(folder), sources.map((source) => source.in)]).toEqual([NAMED, [30_000, 1500]]);
});
