/** From a message's intended send time to its result's arrival, through Mosquitto both ways at QoS 1, with `latency: 10ms`. */
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { packageFile } from '../../src/base/machine.js';
import type { LoadTestResult } from '../../src/loadtest/run.js';
import { startMosquitto } from '../../test/support/mosquitto.js';
import { serve } from '../support/process.js';
import { report } from '../support/report.js';
import { workbench } from '../support/workbench.js';

const RATE = 10_000;
/** The first few checkpoints run before V8 has compiled their code. */
const [WARM_UP_S, MEASURED_S] = [30, 30];

const broker = await startMosquitto({ config: ['max_inflight_messages 65000'] });
try {
  const { url } = broker;
  const folder = workbench({
    'relay.ts': readFileSync(packageFile('configs', 'services', 'relay.ts'), 'utf8'),
    'workflow.json': JSON.stringify({
      name: 'latency',
      latency: '10ms',
      sources: { vehicles: { type: 'mqtt', url, topic: 'in/{vehicle}', time: 'time' } },
      services: { relay: { from: ['vehicles'], module: './relay.ts' } },
      sinks: { results: { from: ['relay'], type: 'mqtt', url, topic: 'out/{vehicle}' } },
    }),
  });
  const runtime = await serve('run', folder, 'data');
  for (let tries = 0; tries < 100 && !(await runtime.status()).ready; tries++) {
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
  const flags = `--rate ${RATE} --duration ${WARM_UP_S + MEASURED_S} --warm-up ${WARM_UP_S} --patience 5 --audit results`;
  const args = [
    packageFile('dist', 'cli.js'),
    'loadtest',
    '--live',
    '--json',
    '--url',
    runtime.url,
    ...flags.split(' '),
  ];
  const env = { ...process.env, CONTRAFLOW_TOKEN: runtime.token };
  const output = await text(spawn(process.execPath, args, { env, stdio: ['ignore', 'pipe', 'ignore'] }).stdout);
  await runtime.end('SIGKILL');

  const { passed, problems, results, latency }: LoadTestResult = JSON.parse(output);
  assert.ok(passed && latency.toResult, problems?.join('\n') ?? output);
  assert.equal(results, RATE * (WARM_UP_S + MEASURED_S));
  report('median', latency.toResult.p50, 'ms');
  report('99th percentile', latency.toResult.p99, 'ms', { under: 25 });
} finally {
  await broker.stop();
}
