import { join } from 'node:path';
import { expect, it } from 'vitest';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

const mark = `
import { map } from 'rxjs';
export default { pipeline: (records$) => records$.pipe(map((record) => ({ ...record, marked: true }))) };`;

const hourly = `
import { aggregates, tumblingWindow } from 'contraflow';
export default {
  key: (fix) => fix.vehicle,
  pipeline: (fixes$) => fixes$.pipe(tumblingWindow('hour', { size: '1000d', aggregate: aggregates.count() })),
};`;

it('inserts and bypasses a service under load, while its reader keeps its state and the name of its input', async () => {
  const folder = scratch({
    'workflow.yaml': oneService(),
    'count.ts': counter(1).replace('(fix) => fix.vehicle', '(fix, { input }) => input + fix.vehicle'),
    'mark.ts': mark,
  });
  const { workflow, send, settled } = await start(folder);
  let sent = 0;
  const next = () => send([{ vehicle: 'a', i: ++sent }]);
  let loading = true;
  const load = (async () => {
    while (loading) await next();
  })();
  const inserted = await workflow.insert(
    'mark',
    { file: join(folder, 'mark.ts') },
    { from: ['in'], before: ['count'] },
  );
  expect(inserted.summary).toEqual(['service count: reads in -> mark as in', 'add service mark, reading in']);
  await until(() => readLines(folder).some(({ marked }) => marked));
  await expect(workflow.remove('mark')).rejects.toThrow('would also remove service count, sink out');
  await workflow.remove('mark', { bypass: true });
  loading = false;
  await load;
  await next();
  await settled();

  const lines = readLines(folder);
  expect(lines.map(({ i, n }) => [i, n])).toEqual(Array.from({ length: sent }, (_, at) => [at + 1, at + 1]));
  expect(lines.map(({ marked }) => (marked ? 'm' : '-')).join('')).toMatch(/^-+m+-+$/);
});

it('flushes or discards the open windows of a subtree', async () => {
  const folder = scratch({
    'mark.ts': mark,
    'hourly.ts': hourly,
    'workflow.yaml': `
sources: { in: { type: http } }
services:
  top: { from: in, module: mark.ts }
  flushed: { from: top, module: hourly.ts }
  discarded: { from: in, module: hourly.ts }
sinks:
  out: { from: flushed, type: file, path: out.ndjson }
  rest: { from: [discarded, in], type: file, path: rest.ndjson }`,
  });
  const { workflow, runtime, send, settled } = await start(folder);
  await send([{ vehicle: 'a' }, { vehicle: 'a' }]);
  await settled();
  const { summary } = await workflow.remove('top', { subtree: true });
  expect(summary).toEqual(['remove service top', 'remove service flushed', 'remove sink out']);
  await workflow.remove('discarded', { windows: 'discard' });
  await runtime.stop();
  expect(readLines(folder)).toMatchObject([{ key: 'a', value: 2 }]);
  expect(readLines(folder, 'rest.ndjson')).toEqual([{ vehicle: 'a' }, { vehicle: 'a' }]);
});

it('shares an output out by key, and counts what no reader takes', async () => {
  const folder = scratch({
    'mark.ts': mark,
    'workflow.yaml': `
sources: { in: { type: http } }
services:
  half: { from: [{ node: in, share: 0.5 }], module: mark.ts }
sinks:
  out: { from: [{ node: in, share: 30% }], type: file, path: out.ndjson }
  quarter: { from: [{ node: half, share: 50% }], type: file, path: quarter.ndjson }`,
  });
  const { workflow, send, settled, service } = await start(folder);
  const fleet = Array.from({ length: 2000 }, (_, at) => ({ vehicle: `bus-${at}` }));
  const vehicles = (file: string) => readLines(folder, file).map(({ vehicle }) => vehicle);
  await send(fleet);
  await settled();
  const [third, quarter] = [vehicles('out.ndjson'), vehicles('quarter.ndjson')];
  expect(third.length / 2000).toBeCloseTo(0.3, 1);
  expect(quarter.length / 2000).toBeCloseTo(0.25, 1);
  expect(third.filter((vehicle) => quarter.includes(vehicle))).toEqual([]);
  expect(workflow.status().sources[0].skipped).toEqual({ 'no-share': 2000 - third.length - service('half').in });

  const code = { file: join(folder, 'mark.ts') };
  await expect(workflow.insert('more', code, { from: [{ node: 'in', share: 0.3 }] })).rejects.toThrow('to 110%');
  const { effects } = await workflow.remove('half');
  expect(effects).toContain('in: 70% goes to no reader, and is counted as skipped');
  await send([...fleet, ...fleet.map(() => ({}))]);
  await settled();
  const later = vehicles('out.ndjson').slice(third.length);
  expect(later.filter(Boolean)).toEqual(third);
  expect((later.length - third.length) / 2000).toBeCloseTo(0.3, 1);
});
