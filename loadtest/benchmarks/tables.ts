/** A table of 100,000 rows from SQLite: how long it takes to load, and what a look-up costs beside `Map.get`. */
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Database from 'libsql';
import { percentile, report } from '../support/report.js';
import { readOutput, start, until, workbench } from '../support/workbench.js';

const [ROWS, ROUNDS] = [100_000, 15];

const folder = workbench({
  'workflow.json': JSON.stringify({
    name: 'tables',
    sources: { rounds: { type: 'http' } },
    tables: { vans: { type: 'sqlite', path: 'fleet.db', query: 'select * from vans', every: '1s' } },
    services: { timed: { from: ['rounds'], module: './timed.ts', tables: ['vans'] } },
    sinks: { out: { from: ['timed'], type: 'file', path: 'out.ndjson' } },
  }),
  'timed.ts': `import { defineService } from 'contraflow';
    import { map } from 'rxjs';
    const inTable = (keys, table) => keys.reduce((found, key) => found + table.get(key).depot, 0);
    const inMap = (keys, rows) => keys.reduce((found, key) => found + rows.get(key).depot, 0);
    function timed(work) {
      const began = performance.now();
      return { sum: work(), ms: performance.now() - began };
    }
    export default defineService({
      pipeline: (rounds$, { tables }) => rounds$.pipe(map(() => {
        const [keys, rows] = [[...tables.vans.rows.keys()], tables.vans.rows];
        inMap(keys, rows);
        return { table: timed(() => inTable(keys, tables.vans)), map: timed(() => inMap(keys, rows)) };
      })),
    });`,
});
const database = new Database(join(folder, 'fleet.db'));
database.exec(`create table vans as with recursive n(i) as (select 1 union all select i + 1 from n where i < ${ROWS})
  select 'van-' || i as id, 'ABC-' || i as plate, i % 10 as depot, 'Driver ' || i as driver, 3500 as max_kg from n`);

const began = performance.now();
const runtime = await start(folder, 1);
const workflow = runtime.workflow();
const round = async (count: number): Promise<void> => {
  await workflow.ingest('rounds', [{ payload: '{}' }]);
  await until(() => workflow.status().sinks[0].out === count, 'a round');
};
await round(1);
const loadS = (performance.now() - began) / 1000;
for (let count = 2; count <= ROUNDS; count++) await round(count);
await sleep(2500);
assert.equal(workflow.status().tables?.[0].version, 1);
database.exec("pragma busy_timeout = 5000; update vans set plate = 'new' where id = 'van-7'");
await until(() => workflow.status().tables?.[0].version === 2, 'the changed row');
await runtime.stop();

type Timed = { sum: number; ms: number };
const rounds = readOutput<{ table: Timed; map: Timed }>(folder);
assert.ok(rounds.every(({ table }) => table.sum === 4.5 * ROWS));
const [table, map] = (['table', 'map'] as const).map((kind) =>
  percentile(
    rounds.map((it) => it[kind].ms),
    0.5,
  ),
);
report('from the start to the first result', loadS, 's', { under: 5 });
report('a look-up', (table * 1e6) / ROWS, 'ns');
report('beside Map.get', table / map, 'times', { under: 1.5 });
