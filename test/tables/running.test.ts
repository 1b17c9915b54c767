import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import mqtt from 'mqtt';
import { expect, it, onTestFinished } from 'vitest';
import { RENDERERS } from '../../src/workflow/diagram.js';
import { cli, startRun } from '../support/cli.js';
import { freePort, until } from '../support/scratch.js';
import { SHOW_ROWS, showingRows, startShowing } from './support.js';

it('has the retained messages of the embedded broker, through a restart and a move of the broker', async () => {
  const port = await freePort();
  const folder = showingRows({ type: 'mqtt', topic: 'vans/{id}/info' }, { broker: { port } });
  let run = await startShowing(folder);
  const publish = async (messages: Record<string, string>, retain = true) => {
    const { version } = run.table();
    const client = await mqtt.connectAsync(`mqtt://127.0.0.1:${port}`, { reconnectPeriod: 0 });
    onTestFinished(() => client.endAsync(true));
    for (const [id, text] of Object.entries(messages))
      await client.publishAsync(`vans/${id}/info`, text, { qos: 1, retain });
    if (retain) await until(() => run.table().version > version);
  };
  expect(await run.rows()).toEqual({});
  await publish({ '007': '{"plate":"A"}' });
  await publish({ passing: '{}' }, false);
  await publish({ '007': '{"plate":', 8: '80' });
  const rows = { '007': { id: '007', plate: 'A' }, 8: { id: '8', value: 80 } };
  expect(await run.rows()).toEqual(rows);
  await publish({ '007': '' });
  await run.runtime.stop();

  run = await startShowing(folder);
  expect(await run.rows()).toEqual({ 8: rows[8] });
  const file = join(folder, 'workflow.yaml');
  const moved = { ...JSON.parse(readFileSync(file, 'utf8')), broker: { host: 'localhost', port } };
  moved.sources.vans = { type: 'mqtt', topic: 'fixes' };
  writeFileSync(file, JSON.stringify(moved));
  await run.workflow.apply({ file });
  await until(() => run.workflow.status().sources.every(({ connected }) => connected));
  expect(await run.rows()).toEqual({ 8: rows[8] });
});

it('reads what a sink writes to the same SQLite file, and draws the table', async () => {
  const sources = { in: { type: 'http' }, vans: { type: 'http' } };
  const sinks = { db: { from: 'vans', type: 'sqlite', path: 'fleet.db', table: 'vans', key: 'id' } };
  const table = { type: 'sqlite', path: 'fleet.db', query: 'select id, plate from vans' };
  const folder = showingRows(table, { sources, sinks });
  const { default: Database } = await import('libsql');
  new Database(join(folder, 'fleet.db')).exec('create table vans (id text primary key, plate text)');
  const run = await startShowing(folder);
  await run.send([{ id: '007', plate: 'A' }], 'vans');
  await until(() => run.table().rows === 1);
  expect(await run.rows()).toEqual({ '007': { id: '007', plate: 'A' } });

  const graph = run.workflow.graph();
  expect(RENDERERS.mermaid(graph)).toMatch(/n2\[\["t<br>sqlite"\]\].*n2 -\.-> n3/s);
  expect(RENDERERS.dot(graph)).toMatch(/n2 \[label="t\\nsqlite", shape=tab\].*n2 -> n3 \[style=dashed\]/s);
  expect(RENDERERS.pnml(graph)).not.toContain('<text>t ');
});

it('gives a table to an inserted service, and its rows but no secret to a scratch copy', async () => {
  const env = { VAN_TOKEN: 'never-in-a-copy' };
  const files = {
    'private.json': JSON.stringify({ a: { plate: 'A', token: env.VAN_TOKEN } }),
    'relay.ts': SHOW_ROWS.replace(
      '() => Object.fromEntries(tables.t.rows)',
      "(fix) => ({ ...fix, plate: tables.t.get('a').plate })",
    ),
  };
  const services = { show: { from: 'in', module: './relay.ts', tables: ['t'], params: { token: `\${VAN_TOKEN}` } } };
  const cwd = showingRows({ type: 'file', path: 'private.json' }, { services }, files);
  const run = await startRun(['workflow.yaml'], { cwd, env });
  const insert = (tables: string) =>
    run.cli(`insert more relay.ts --from show --before out --tables ${tables}`.split(' '));
  expect((await insert('none')).stderr).toContain('no table has that name');
  expect(await insert('t')).toMatchObject({ code: 0 });

  const copy = await (await run.request('/api/v1/scratch-copy?source=in')).json();
  expect(copy.tables).toEqual({ t: { a: { plate: 'A', token: 'x'.repeat(32) } } });
  expect(JSON.stringify(copy.spec.tables)).not.toContain('private');
  const load = await cli('loadtest --rate 50 --duration 1 --json'.split(' '), { cwd });
  expect(JSON.parse(load.stdout)).toMatchObject({ passed: true, results: 50 });
});
