import { join } from 'node:path';
import { expect, test } from 'vitest';
import type { TappedRecord } from '../../src/runtime/public/handles.js';
import { readLines, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

const fixes = (count: number) => Array.from({ length: count }, (_, at) => ({ vehicle: `bus-${at % 20}`, at }));

test('a tap follows a service through rescales and a swap, and state is read from the worker that has the key', async () => {
  const migrate = 'migrate: { total: (total) => { total.n *= 100; return total; } },';
  const folder = scratch({
    'workflow.yaml': oneService('{ type: http }', ', replicas: 2'),
    'count.ts': counter(1),
    'next.ts': counter(2, migrate),
  });
  const { workflow, send, settled, service } = await start(folder);
  const seen: Record<string, TappedRecord[]> = { in: [], count: [], out: [] };
  const stops = Object.keys(seen).map((node) => workflow.tap(node, (records) => seen[node].push(...records)));
  workflow.tap('count', () => {
    throw new Error('a broken listener harms nobody');
  });

  for (const replicas of [1, 2]) {
    await send(fixes(100));
    await workflow.scale('count', replicas);
  }
  await settled();
  expect(new Set(service('count')?.placement).size).toBe(2);
  await workflow.deploy('count', { file: join(folder, 'next.ts') });
  for (let bus = 0; bus < 20; bus++) {
    const { states } = await workflow.state('count', `bus-${bus}`);
    expect(states).toEqual({ total: { value: { vehicle: `bus-${bus}`, at: 80 + bus, n: 1000 }, timers: [] } });
  }
  await send(fixes(20));
  await settled();

  const output = readLines(folder);
  expect(output.slice(200).map(({ n }) => n)).toEqual(Array(20).fill(1001));
  expect(seen.count.map(({ value }) => value)).toEqual(output);
  expect(seen.out).toEqual(seen.count);
  expect(seen.in.map(({ value }) => value)).toEqual([...fixes(100), ...fixes(100), ...fixes(20)]);

  for (const stop of stops) stop();
  let [shown, missed] = [0, 0];
  workflow.tap('in', (records, leftOut) => {
    shown += records.length;
    missed += leftOut;
  });
  await send(fixes(30_000));
  await settled();
  expect(shown + missed).toBe(30_000);
  expect(seen.count).toHaveLength(220);

  expect(() => workflow.tap('cuont', () => {})).toThrow('there is no node named "cuont"');
  expect(() => workflow.tap('count.late', () => {})).toThrow('nothing reads count.late');
  await expect(workflow.state('count', 'tram')).rejects.toThrow('keeps no state for the key "tram"');
  await expect(workflow.state('in', 'bus-1')).rejects.toThrow('there is no service named "in"');
});
