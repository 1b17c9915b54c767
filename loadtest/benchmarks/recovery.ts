/** From the start of a new process, after a kill -9, until a new message has been counted on top of the old state. */
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { packageFile } from '../../src/package-root.js';
import { report } from '../support/report.js';
import { freePort, until, workbench } from '../support/workbench.js';

const BATCH = 10_000;
const REPLAYED = 50_000;
const TOKEN = 'recovery-benchmark-token';

const files = {
  'workflow.json': JSON.stringify({
    name: 'recovery',
    sources: { in: { type: 'http' } },
    services: { count: { from: ['in'], module: './count.ts', replicas: 1 } },
    sinks: { out: { from: ['count'], type: 'stdout' } },
  }),
  'count.ts': `
    import { defineService, keyedScan } from 'contraflow';
    import { filter } from 'rxjs';
    export default defineService({
      key: (fix) => fix.vehicle,
      pipeline: (fixes$) =>
        fixes$.pipe(keyedScan('count', ({ n }, fix) => ({ ...fix, n: n + 1 }), () => ({ n: 0 })), filter((fix) => fix.probe)),
    });`,
};

interface Running {
  send(fixes: object[]): Promise<void>;
  /** Sends one more fix of the vehicle, and gives its count. */
  probe(vehicle: string): Promise<number>;
  end(signal: NodeJS.Signals): Promise<unknown>;
}

async function run(folder: string): Promise<Running> {
  const port = await freePort();
  const args = ['run', join(folder, 'workflow.json'), '--port', `${port}`, '--data-dir', join(folder, 'data')];
  const env = { ...process.env, CONTRAFLOW_TOKEN: TOKEN };
  const child = spawn(process.execPath, [packageFile('dist', 'cli.js'), ...args], { env });
  process.on('exit', () => child.kill('SIGKILL'));
  const printed = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const) {
    child[name].on('data', (text) => {
      printed[name] += text;
    });
  }
  await until(() => printed.stderr.includes('The API is listening'), 'the API');
  const send = async (fixes: object[]): Promise<void> => {
    const request = { method: 'POST', headers: { authorization: `Bearer ${TOKEN}` }, body: JSON.stringify(fixes) };
    const answer = await fetch(`http://127.0.0.1:${port}/ingest/recovery/in`, request);
    assert.equal(answer.status, 202, await answer.text());
  };
  return {
    send,
    async probe(vehicle) {
      const id = performance.now();
      await send([{ vehicle, probe: id }]);
      const line = (): string | undefined =>
        printed.stdout
          .split('\n')
          .slice(0, -1)
          .find((text) => text.includes(`${id}`));
      await until(() => line() !== undefined, 'the count');
      return JSON.parse(line() as string).n;
    },
    end(signal) {
      child.kill(signal);
      return once(child, 'exit');
    },
  };
}

async function drive(running: Running, vehicles: number): Promise<void> {
  for (let from = 0; from < vehicles; from += BATCH) {
    const fix = { time: Date.now(), lat: 60.171691, lon: 24.941684, speed: 12.5, heading: 270 };
    await running.send(Array.from({ length: BATCH }, (_, index) => ({ vehicle: `bus-${from + index}`, ...fix })));
  }
}

async function recoveryMs(keys: number): Promise<number> {
  const folder = workbench(files);
  const first = await run(folder);
  await drive(first, keys);
  await first.end('SIGTERM');
  const second = await run(folder);
  await drive(second, REPLAYED);
  await second.end('SIGKILL');

  const started = performance.now();
  const third = await run(folder);
  assert.equal(await third.probe(`bus-${REPLAYED - 1}`), 3);
  const elapsed = performance.now() - started;
  assert.equal(await third.probe(`bus-${keys - 1}`), 2);
  await third.end('SIGKILL');
  return elapsed;
}

const small = await recoveryMs(100_000);
report('recovery with 100,000 keys', small, 'ms', { under: 3000 });
const large = await recoveryMs(400_000);
report('recovery with 400,000 keys', large, 'ms', { under: 4 * small });
