/** One key that holds a whole file, in each operator that holds records: the peak memory, and how CPU time grows. */
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { packageFile } from '../../src/base/machine.js';
import { report } from '../support/report.js';
import { readOutput, workbench } from '../support/workbench.js';

const RECORDS = 72_000;
const SIDES = 'left: (r) => r.t % 2000 > 0, right: (r) => r.t % 2000 === 0';
/** Each with the number of results that it gives for a number of records. */
const OPERATORS: Record<string, [code: string, results: (records: number) => number]> = {
  windows: [`c.tumblingWindow('s', { size: '1s', aggregate: c.aggregates.count() })`, (n) => n],
  sessions: [`c.sessionWindow('s', { gap: 500, aggregate: c.aggregates.count() })`, (n) => n],
  collect: [`c.sessionWindow('s', { gap: '1m', aggregate: c.aggregates.collect() })`, () => 1],
  reorder: [`c.reorder('s', { delay: '1d' })`, (n) => n],
  dedupe: [`c.dedupe('s', { by: (r) => r.t, within: '1d' })`, (n) => n],
  intervalJoin: [`c.intervalJoin('s', { ${SIDES}, before: '1s' })`, (n) => n / 2],
  latestJoin: [`c.latestJoin('s', { ${SIDES}, maxAge: '1m' })`, (n) => n / 2],
};

// The system's own high-water mark, so that no peak falls between two samples.
const PROBE = `if (require('node:worker_threads').isMainThread)
  process.on('exit', () => console.error('usage', JSON.stringify(process.resourceUsage())));`;

// Each folder is removed by a listener of its own.
process.setMaxListeners(0);

function run(operator: string, records: number, results: number): { megabytes: number; cpu: number } {
  const rows = Array.from({ length: records }, (_, at) => `{"v":"bus","t":${1_700_000_000_000 + 1000 * at}}\n`);
  const folder = workbench({
    'probe.cjs': PROBE,
    'in.ndjson': rows.join(''),
    'workflow.json': JSON.stringify({
      sources: { in: { type: 'file', path: 'in.ndjson', time: 't', lateness: '1d' } },
      services: { hold: { from: ['in'], module: './hold.ts' } },
      sinks: { out: { from: ['hold'], type: 'file', path: 'out.ndjson' } },
    }),
    'hold.ts': `import * as c from 'contraflow';
      export default c.defineService({ key: (r) => r.v, pipeline: (records$) => records$.pipe(${operator}) });`,
  });
  const command = ['--require', join(folder, 'probe.cjs'), packageFile('dist', 'cli.js'), 'run', 'workflow.json'];
  const { status, stderr } = spawnSync(process.execPath, [...command, '--port', '0'], {
    cwd: folder,
    encoding: 'utf8',
  });
  assert.equal(status, 0, stderr);
  assert.equal(readOutput(folder).length, results);
  const usage = JSON.parse(/usage (.*)/.exec(stderr)?.[1] ?? '') as NodeJS.ResourceUsage;
  return { megabytes: (usage.maxRSS * 1024) / 1e6, cpu: usage.userCPUTime + usage.systemCPUTime };
}

for (const [name, [code, results]] of Object.entries(OPERATORS)) {
  const [quarter, whole] = [RECORDS / 4, RECORDS].map((records) => run(code, records, results(records)));
  report(`${name}, peak resident memory`, whole.megabytes, 'MB', { under: 300 });
  report(`${name}, CPU against a quarter of the records`, whole.cpu / quarter.cpu, 'times', { under: 4 });
}
