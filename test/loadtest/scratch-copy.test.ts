import '../../src/app/connectors.js';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { noteSecrets } from '../../src/base/redaction.js';
import { scratchCopyOf } from '../../src/workflow/connector-list.js';
import { parseSpec, parseWorkflow } from '../../src/workflow/parse.js';
import { secretsOf } from '../../src/workflow/secrets.js';
import { cli, readRecords, spawnCli, startRun } from '../support/cli.js';
import { startPlainBroker } from '../support/plain-broker.js';
import { scratch, until } from '../support/scratch.js';

const RELAY = readFileSync('configs/services/relay.ts', 'utf8');
const copiesIn = (folder: string) => readdirSync(folder).filter((name) => name.startsWith('contraflow-loadtest-'));

/** A server that only counts. */
async function outsideWorld() {
  const world = { url: '', requests: 0 };
  const server = createServer((_request, response) => void response.end(String(++world.requests)));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return Object.assign(world, { url: `http://127.0.0.1:${server.address().port}` });
}

it('loads a copy of the running code, and leaves the workflow, its broker, its sinks and the outside world alone', async () => {
  const [broker, world] = await Promise.all([startPlainBroker(), outsideWorld()]);
  const cwd = scratch({
    'relay.ts': RELAY,
    'next.ts': RELAY.replace("version: '1'", "version: '2'"),
    'tell.ts': `import { defineService, mapAsync } from 'contraflow';
      const tell = (fix) => fetch('${world.url}').then(() => fix);
      export default defineService({ trial: true, pipeline: (fixes$) => fixes$.pipe(mapAsync(tell)) });`,
    'flow.json': JSON.stringify({
      name: 'flow',
      sources: {
        fleet: { type: 'mqtt', url: broker.url, topic: 'in/{vehicle}', time: 'time' },
        posts: { type: 'http' },
        told: { type: 'http' },
      },
      services: {
        relay: { from: ['fleet', 'posts'], module: './relay.ts' },
        tell: { from: ['told'], module: './tell.ts' },
      },
      sinks: {
        hook: { from: ['relay'], type: 'http', url: world.url },
        back: { from: ['relay'], type: 'mqtt', url: broker.url, topic: 'out/{vehicle}' },
        log: { from: ['relay', 'tell'], type: 'file', path: 'out.ndjson' },
      },
    }),
  });
  const run = await startRun(['flow.json'], { cwd });
  rmSync(join(cwd, 'relay.ts'));
  const load = (flags: string) => cli(`loadtest --rate 100 --duration 1 --vehicles 7 ${flags}`.split(' '), { cwd });
  const [mqtt, http, outside] = await Promise.all([
    load('--deploy relay=next.ts --json'),
    load('--source posts --results-file out.ndjson'),
    load('--source told'),
  ]);

  expect(mqtt.stderr).toContain('This is a scratch copy of "flow"');
  expect(mqtt.stderr).not.toContain(broker.url);
  expect(JSON.parse(mqtt.stdout)).toMatchObject({
    passed: true,
    by: 'results',
    results: 100,
    deploy: { service: 'relay' },
  });
  expect(http).toMatchObject({ code: 0, stdout: expect.stringContaining('each acknowledged message gave one result') });
  expect(outside).toMatchObject({ code: 1, stderr: expect.stringMatching(/tell\.ts:2.* calls fetch.*--live/s) });

  const [live] = (await run.status()).workflows;
  expect(live.revision).toBe(1);
  expect([...live.sources, ...live.services, ...live.sinks].map((node) => node.in)).toEqual(Array(8).fill(0));
  expect([world.requests, readRecords(join(cwd, 'out.ndjson')), copiesIn(run.dataDir)]).toEqual([0, [], []]);
});

it('audits what was sent at Ctrl-C, and leaves no copy behind even if it is killed', async () => {
  const cwd = scratch({
    'flow.json': JSON.stringify({
      name: 'flow',
      sources: { posts: { type: 'http' } },
      sinks: { log: { from: ['posts'], type: 'file', path: 'out.ndjson' } },
    }),
  });
  const run = await startRun(['flow.json'], { cwd });
  const interrupt = async (signal: NodeJS.Signals) => {
    const temporary = scratch();
    const flags = ['--rate=20', '--duration=1h', '--url', run.url, `--token=${run.token}`];
    const test = spawnCli(['loadtest', ...flags], { env: { TMPDIR: temporary } });
    const copy = join(temporary, await test.waitFor(() => copiesIn(temporary)[0]));
    await test.waitFor(() => readRecords(join(copy, 'sink-0.ndjson')).length > 0);
    const ended = await test.stop(signal);
    await until(() => !existsSync(copy));
    return ended;
  };
  const [stopped] = await Promise.all([interrupt('SIGINT'), interrupt('SIGKILL')]);
  expect(stopped).toMatchObject({ code: 0, stdout: expect.stringMatching(/Passed.*stopped early/s) });
});

it('is a valid workflow with no address and no secret', () => {
  const mqtt = { type: 'mqtt', url: 'mqtts://depot.example:8883', username: 'gateway', password: 'open-sesame' };
  const written = {
    name: 'flow',
    cluster: { brokers: ['kafka.example:9092'] },
    scheduling: { sites: { home: {}, edge: {} } },
    sources: {
      fleet: {
        ...mqtt,
        topic: '$share/group/in/{vehicle}',
        time: 'at',
        clientId: 'gate',
        sessionExpiry: '1h',
        site: 'edge',
      },
      other: { type: 'mqtt', url: 'mqtt://other.example', topic: '#' },
      stops: { type: 'kafka', topic: 'stops' },
    },
    services: {
      trips: { from: ['fleet', 'other', 'stops'], use: 'trips', params: { apiToken: 'tok-12345678', gap: 5 } },
    },
    sinks: {
      back: { ...mqtt, from: ['trips'], topic: 'out/{vehicle}' },
      bridge: { type: 'mqtt', url: 'mqtt://other.example', from: ['fleet'], topic: 'in/{vehicle}' },
      store: { type: 'kafka', from: ['trips'], topic: 'trips' },
    },
  };
  const { spec } = parseWorkflow(JSON.stringify(written), { file: 'flow.json', env: {} });
  noteSecrets(secretsOf(spec));
  const copy = parseSpec(scratchCopyOf(spec, spec.sources.fleet));
  expect(JSON.stringify(copy)).not.toMatch(/example|gate|sesame|tok-|cluster/);
  expect(copy).toMatchObject({
    sources: {
      fleet: { type: 'mqtt', topic: ['in/{vehicle}'], time: 'at' },
      other: { type: 'http' },
      stops: { type: 'http' },
    },
    services: { trips: { params: { gap: spec.services.trips.params.gap } } },
    sinks: { back: { type: 'mqtt', topic: 'out/{vehicle}' }, bridge: { type: 'file' }, store: { type: 'file' } },
  });
});
