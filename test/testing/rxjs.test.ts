import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { defineService } from 'contraflow';
import { testService } from 'contraflow/testing';
import { map, mergeMap, scan } from 'rxjs';
import { expect, test } from 'vitest';
import { rxjs } from '../../src/operators/rxjs/index.js';
import { KEY, service } from '../rxjs/examples.js';
import { scratch } from '../support/scratch.js';
import doors from './doors.js';

type Fix = { vehicle: string };
const key = (fix: Fix) => fix.vehicle;
const vans = ['a', 'b', 'a'].map((vehicle) => ({ vehicle }));

test('an imported service runs on the durable operators, through a restart and a swap', async () => {
  const driver = testService(doors);
  await driver.send([
    { vehicle: 'a', time: 0, door: 'open' },
    { vehicle: 'b', time: 1000, door: 'open' },
    { vehicle: 'b', time: 2000, door: 'shut' },
  ]);
  driver.restart();
  driver.swap({ ...doors, version: 2, migrate: { fixes: (n: number) => 10 * n } });
  expect(driver.state('fixes', 'b')).toBe(20);
  await driver.advanceTo(599_999);
  expect(driver.take()).toEqual([]);
  await driver.advanceTo(700_000);
  expect(driver.take()).toEqual([{ vehicle: 'a', time: 0, door: 'open' }]);
  expect(() => testService(doors, { params: { colour: 'red' } })).toThrow('there is no parameter "colour"');
});

test('a path or a URL is compiled as the runtime does', async () => {
  const folder = scratch({
    'v1.ts': service('scan((n) => n + 1, 0)', KEY),
    'v2.ts': service('scan((n) => n + 10, 0)', KEY),
    'all.ts': service('scan((n) => n + 1, 0)'),
  });
  const driver = testService(join(folder, 'v1.ts'));
  await driver.send(vans);
  driver.swap(pathToFileURL(join(folder, 'v2.ts')));
  await driver.send(vans[0]);
  expect(driver.output).toEqual([1, 1, 2, 12]);
  expect(driver.state('scan#1', 'b')).toBe(1);

  const all = testService(join(folder, 'all.ts'));
  await all.send(vans);
  expect(all.state('scan#1')).toBe(3);
  expect(() => testService(join(folder, 'v3.ts'))).toThrow(/v3\.ts/);
});

const counted = () => scan((n: number) => n + 1, 0);

test("a service in the test's file may not use RxJS's own remembering operators", () => {
  const refusal = /rxjs\.test\.ts: this service uses RxJS's own scan,.*\n.*file of its own/;
  const direct = defineService({ key, pipeline: (fixes$) => fixes$.pipe(scan((n) => n + 1, 0)) });
  expect(() => testService(direct)).toThrow(refusal);
  expect(() => testService({ key, pipeline: (fixes$) => fixes$.pipe(counted()) })).toThrow(refusal);
  expect(() => testService(doors).swap(direct as never)).toThrow(refusal);
  expect(() => testService({ ...direct, untracked: true })).not.toThrow();
});

test('it may use stateless ones, and the durable ones', async () => {
  const plain = testService<Fix, string>({
    pipeline: (fixes$) =>
      fixes$.pipe(
        mergeMap((fix) => [fix]),
        map(key),
      ),
  });
  await plain.send(vans);
  expect(plain.output).toEqual(['a', 'b', 'a']);
  const ours = rxjs as typeof import('rxjs');
  const durable = testService({ key, pipeline: (fixes$) => fixes$.pipe(ours.scan((n) => n + 1, 0)) });
  await durable.send(vans);
  expect(durable.output).toEqual([1, 1, 2]);
});
