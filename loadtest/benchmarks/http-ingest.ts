/** Journalled ingest, one record a request, against a Fastify route that only parses and answers. They take turns. */
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import autocannon from 'autocannon';
import { packageFile } from '../../src/base/machine.js';
import { serve } from '../support/process.js';
import { percentile, report } from '../support/report.js';
import { workbench } from '../support/workbench.js';

const CONNECTIONS = 100;
const [WARM_UPS, ROUNDS, SPELL_S] = [2, 7, 3];
const PATH = '/ingest/ingest/posts';
const BODY = JSON.stringify({ vehicle: 'bus-42', lat: 60.170_321, lon: 24.941_234, speed: 11.4, heading: 270 });

const BARE = `
  import fastify from 'fastify';
  const app = fastify().post('${PATH}', async (_request, reply) => reply.code(202).send({ accepted: 1 }));
  console.log(await app.listen({ host: '127.0.0.1', port: 0 }));`;
const bare = spawn(process.execPath, ['--input-type=module', '--eval', BARE], {
  cwd: packageFile(),
  stdio: ['ignore', 'pipe', 'inherit'],
});
process.on('exit', () => bare.kill());
const bareUrl = String(await once(bare.stdout, 'data')).trim();

const folder = workbench({
  'count.ts': `
    import { defineService, keyedScan } from 'contraflow';
    import { filter } from 'rxjs';
    export default defineService({
      version: '1',
      key: (fix) => fix.vehicle,
      pipeline: (fixes$) => fixes$.pipe(keyedScan('n', (n) => n + 1, () => 0), filter((n) => n % 1000 === 0)),
    });`,
  'workflow.json': JSON.stringify({
    name: 'ingest',
    sources: { posts: { type: 'http' } },
    services: { count: { from: ['posts'], module: './count.ts' } },
    sinks: { out: { from: ['count'], type: 'file', path: 'out.ndjson' } },
  }),
});
const runtime = await serve('run', folder, 'data', ['--rate-limit', '1000000']);

async function spell(url: string): Promise<{ accepted: number; rate: number }> {
  const headers = { authorization: `Bearer ${runtime.token}`, 'content-type': 'application/json' };
  const load = { connections: CONNECTIONS, duration: SPELL_S, sampleInt: 100 };
  const result = await autocannon({ url: url + PATH, method: 'POST', headers, body: BODY, ...load });
  assert.equal(result.non2xx + result.errors, 0, `requests to ${url} failed`);
  return { accepted: result['2xx'], rate: result['2xx'] / result.duration };
}

const rounds: { ours: number; theirs: number }[] = [];
let accepted = 0;
for (let round = 0; round < WARM_UPS + ROUNDS; round++) {
  const ours = await spell(runtime.url);
  accepted += ours.accepted;
  // A backlog would take CPU from the other's turn.
  while ((await runtime.status()).backlog > 0) await sleep(50);
  const theirs = await spell(bareUrl);
  if (round >= WARM_UPS) rounds.push({ ours: ours.rate, theirs: theirs.rate });
}

// Requests that are under way when a spell ends are stored, but their answers are not counted.
const uncounted = (await runtime.status()).services[0].in - accepted;
assert.ok(
  uncounted >= 0 && uncounted <= CONNECTIONS * (WARM_UPS + ROUNDS),
  `${uncounted} more processed than accepted`,
);
bare.kill();
await runtime.end('SIGKILL');

const median = (figure: (round: (typeof rounds)[number]) => number): number => percentile(rounds.map(figure), 0.5);
const [ours, theirs] = [median((round) => round.ours), median((round) => round.theirs)];
const share = median((round) => (100 * round.ours) / round.theirs);
report('journalled', ours, 'requests/s');
report('bare Fastify', theirs, 'requests/s');
report('journalled against bare, median of the rounds', share, '%', { atLeast: 60 });
