import { join } from 'node:path';
import { expect, it } from 'vitest';
import { testService } from '../../src/testing/index.js';
import { scratch } from '../support/scratch.js';

const busy = (least: number) => `SELECT v.plate, window_start, count(*) AS n
  FROM TUMBLE(fixes, time, INTERVAL '1 minute') f JOIN vans v ON v.id = f.van
  GROUP BY 1, 2 HAVING count(*) >= ${least}`;

it('tests a .sql file with a table, across a swap to a text and a restart', async () => {
  const file = join(scratch({ 'busy.sql': busy(9) }), 'busy.sql');
  const query = testService(file, { tables: { vans: [{ id: 'a', plate: 'ABC' }] } });
  await query.send([
    { van: 'a', time: 1000 },
    { van: 'b', time: 2000 },
  ]);
  query.swap({ sql: busy(2) });
  query.restart();
  await query.send({ van: 'a', time: 3000 });
  await query.advanceTo(60_000);
  expect(query.take()).toEqual([{ plate: 'ABC', window_start: 0, n: 2 }]);
  await expect(query.send({}, { input: 'fixs' })).rejects.toThrow('Did you mean "fixes"');
});

it('tests a query with functions and two inputs', async () => {
  const functions = join(scratch({ 'own.ts': 'export const twice = (n: number) => 2 * n;' }), 'own.ts');
  const query = testService({ sql: 'SELECT twice(n) AS n FROM a UNION ALL SELECT n FROM b.late', functions });
  await query.send({ n: 1 });
  await query.send({ n: 5 }, { input: 'b.late' });
  expect(query.output).toEqual([{ n: 2 }, { n: 5 }]);
  expect(() => testService({ sql: 'SELECT a,\nFROM b' })).toThrow(/:2:1: syntax error/);
});

it('tests an alert', async () => {
  const alert = testService({ use: 'alert' }, { params: { when: 'cargoC > 8', for: '1m' } });
  await alert.send([9, 9, 7].map((cargoC, minute) => ({ vehicle: 'a', cargoC, time: minute * 60_000 })));
  await alert.end();
  expect(alert.output).toMatchObject([
    { type: 'alert-start', start: 0, time: 60_000 },
    { type: 'alert-end', cause: 'exit', time: 120_000 },
  ]);
});
