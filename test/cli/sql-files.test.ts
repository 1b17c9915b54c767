import { readdirSync } from 'node:fs';
import { expect, it } from 'vitest';
import { RowTable } from '../../src/cli/sql/rows.js';
import { cli, parseLines, spawnCli } from '../support/cli.js';
import { scratch } from '../support/scratch.js';

it('joins a glob to a file, by windows of a local time, and leaves nothing behind', async () => {
  const [TMPDIR, cwd] = [
    scratch(),
    scratch({
      'day 1.csv': 'van;at;speed\na;2026-03-04 09:10;4\na;2026-03-04 08:10;1,5\n',
      'day 2.csv': 'van;at;speed\nb;2026-03-04 08:20;7\na;2026-03-04 08:50;2,5\n',
      'vans.data': 'id,plate\na,abc\nb,xyz\n',
      'own.ts': 'export const loud = (text: string) => text.toUpperCase();',
      'hourly.sql': `SELECT loud(v.plate) AS plate, window_start, avg(f.speed) AS speed
        FROM TUMBLE('day *.csv', at, INTERVAL '1 hour') f JOIN 'vans.data' v ON v.id = f.van
        GROUP BY 1, 2 ORDER BY 3 DESC`,
    }),
  ];
  const flags = [
    '--timezone',
    'Europe/Helsinki',
    '--functions',
    'own.ts',
    '--source',
    '{"vans.data":{"format":"csv"}}',
  ];
  const { code, stdout, stderr } = await cli(['sql', 'hourly.sql', ...flags], { cwd, env: { TMPDIR } });
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  expect(parseLines(stdout)).toEqual([
    { plate: 'XYZ', window_start: Date.UTC(2026, 2, 4, 6), speed: 7 },
    { plate: 'ABC', window_start: Date.UTC(2026, 2, 4, 7), speed: 4 },
    { plate: 'ABC', window_start: Date.UTC(2026, 2, 4, 6), speed: 2 },
  ]);
  expect(readdirSync(TMPDIR)).toEqual([]);
});

it('tells each fault at its place, and by the exit code', async () => {
  const cwd = scratch({ 'a.csv': 'van,speed\na,1\nb,fast\nc,3,4\nd,5\n' });
  const [partial, broken] = await Promise.all([
    cli(['sql', "SELECT van, sped FROM 'a.csv' WHERE speed > 0"], { cwd }),
    cli(['sql', "SELECT van,\n  FROM 'a.csv'"], { cwd }),
  ]);
  expect(parseLines(partial.stdout).map(({ van }) => van)).toEqual(['a', 'd']);
  expect(partial.code).toBe(2);
  expect(partial.stderr).toMatch(/1 record failed at .*a\.csv:4/);
  expect(partial.stderr).toMatch(/1 record failed at query:1:43: .*"fast"/);
  expect(partial.stderr).toContain('No record has had "sped", which the query reads. Did you mean "speed"?');
  expect(broken).toMatchObject({ code: 1, stdout: '' });
  expect(broken.stderr).toContain("query:2:3: syntax error at FROM\n    FROM 'a.csv'\n    ^\n");
});

it('ends quietly when its reader goes', async () => {
  const [TMPDIR, cwd] = [scratch(), scratch({ 'a.ndjson': `{"text":"${'x'.repeat(500)}"}\n`.repeat(3000) })];
  const running = spawnCli(['sql', "SELECT * FROM 'a.ndjson'"], { cwd, env: { TMPDIR } });
  running.child.stdout.once('data', () => running.child.stdout.destroy());
  expect(await running.exited).toMatchObject({ code: 0, stderr: '' });
  expect(readdirSync(TMPDIR)).toEqual([]);
});

it('aligns a table, and repeats the header only when the columns change', () => {
  const table = new RowTable();
  expect(
    table.linesOf([
      { van: 'a\u001b', time: Date.UTC(2026, 0, 2), n: 1 / 3 },
      { van: null, time: Date.UTC(2026, 0, 3), n: 12 },
    ]),
  ).toEqual([
    'van      time                            n',
    '-------  --------------------  -----------',
    'a\\u001b  2026-01-02T00:00:00Z  0.333333333',
    'NULL     2026-01-03T00:00:00Z           12',
  ]);
  expect(table.linesOf([{ van: 'b' }])).toEqual(['b']);
  expect(table.linesOf([{ van: 'b', at: [1] }]).map((line) => line.slice(-3))).toEqual(['', ' at', '---', '[1]']);
});
