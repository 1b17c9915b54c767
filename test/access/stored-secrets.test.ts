import '../../src/app/connectors.js';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { crc32 } from 'node:zlib';
import { expect, onTestFinished, test } from 'vitest';
import { noteSecrets } from '../../src/base/redaction.js';
import { ByteWriter } from '../../src/storage/byte-writer.js';
import { openDataDirectory } from '../../src/storage/data-directory.js';
import { writeOutputRecord } from '../../src/storage/output-records.js';
import { PlanDocuments } from '../../src/storage/plan-documents.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { nextPlan } from '../../src/workflow/plan-next.js';
import { cli, type Run, startRun } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { filesMatching } from '../support/stored-bytes.js';

const CANARY = /canary/i;
const digest = (...texts: string[]) => createHash('sha256').update(texts.join()).digest('hex');

test('every kind of secret is sealed on disk, and comes back with the key or from the file', async () => {
  const text = `
broker: { users: { vans: canary-1, desk: { password: canary-2, subscribe: ["#"] } } }
scheduling: { params: { apiKey: canary-3 } }
sources:
  a: { type: mqtt, topic: a, url: "mqtt://u:canary%2F4@h", password: "\${A}" }
  b: { type: mqtt, topic: a, url: "mqtt://h", username: canary5canary5canary5, password: "q~z" }
  c: { type: kafka, topic: c, brokers: "h:1", settings: { sasl.password: canary-6, ssl.key.pem: canary-7 } }
services:
  s:
    from: [a, b, c]
    use: trips
    params:
      login: "user/\${DEPOT_PASSWORD}"
      dsn: host=db password=canary-8
      pem: "-----BEGIN PRIVATE KEY-----\\ncanary9\\n-----END PRIVATE KEY-----"
      list: [{ token: canary-10, secret: 48151623 }]
      depot: north
      jdbc: "jdbc:oracle:thin:u/\${G1}@h"
      notify: "\${CHANNEL}"
sinks:
  h: { from: s, type: http, url: "https://h/\${HOOK}", headers: { Authorization: Bearer canary-11 } }`;
  const env = {
    A: 'canary-12',
    DEPOT_PASSWORD: 'canary-13',
    HOOK: 'canary',
    G1: 'Canary14',
    CHANNEL: 'https://h/T0/Canary15',
  };
  const { spec } = JSON.parse(JSON.stringify(parseWorkflow(text, { file: 'w.yaml', env })));
  const file = { spec, bundles: { s: 'code' } };
  const described = { s: { version: '1', keyed: false, concurrency: 0, states: [], migrates: [] } };
  const stored = JSON.parse(JSON.stringify({ plan: nextPlan(undefined, file, described), file }));
  const dataDir = scratch();
  const withPlans = async (work) => {
    const directory = await openDataDirectory(dataDir);
    const { plans } = await directory.workflow('w', expect.unreachable);
    await work(new PlanDocuments(plans, directory.keys));
    await directory.close();
    expect(filesMatching(/canary|48151623|q~z/i, dataDir)).toEqual([]);
    expect(filesMatching(/"depot":"north"/, dataDir)).toHaveLength(1);
  };

  await withPlans(async (plans) => {
    await plans.put(stored);
    expect(await plans.load({})).toEqual([stored]);
    // Without a plan, the folder may lack the other parts.
    cpSync(join(dataDir, 'workflows/w/plans'), join(dataDir, 'kept'), { recursive: true });
    rmSync(join(dataDir, 'workflows/w'), { recursive: true });
  });
  rmSync(join(dataDir, 'keys'), { recursive: true });
  await withPlans(async (plans) => {
    cpSync(join(dataDir, 'kept'), join(dataDir, 'workflows/w/plans'), { recursive: true });
    rmSync(join(dataDir, 'kept'), { recursive: true });
    expect(await plans.load(spec)).toEqual([stored]);
  });
});

test('a dead letter of format 1 loses the secret in its error, and nothing else', async () => {
  const dataDir = scratch();
  const letters = async (work) => {
    const directory = await openDataDirectory(dataDir);
    await work(await (await directory.workflow('w', expect.unreachable)).outbox('$dead-letters'));
    await directory.close();
  };
  const record = { name: 'pöytä' };
  await letters(async (outbox) => {
    const out = new ByteWriter();
    for (const id of ['1', '2'])
      writeOutputRecord(out, id, '', JSON.stringify({ error: 'ei käy: "canary-ö"', record }));
    outbox.append(1, { count: 2, bytes: out.bytes() });
    await outbox.sync();
  });
  const [path] = filesMatching(CANARY, dataDir);
  const segment = readFileSync(path);
  segment.writeUInt32LE(1, 4);
  segment.writeUInt32LE(crc32(segment.subarray(0, 24)), 24);
  writeFileSync(path, segment);

  noteSecrets(['canary-ö']);
  await letters(async (outbox) => {
    const read = (await outbox.read(0)).map(({ payload }) => JSON.parse(payload.toString()));
    expect(read).toEqual(Array(2).fill({ error: expect.stringMatching(/^ei käy: "\*\*\*" *$/), record }));
  });
  expect(filesMatching(CANARY, dataDir)).toEqual([]);
});

const SIGNER = `import { createHash } from 'node:crypto';
import { defineService } from 'contraflow';
import { map } from 'rxjs';
export default defineService({
  pipeline: (input, { params }) => input.pipe(map(({ n, fail }) => {
    if (fail) throw new Error('cannot log in with ' + params.login);
    return { n, signed: createHash('sha256').update([params.login, params.salt].join()).digest('hex') };
  })),
});`;

/** A workflow whose output shows which secrets it runs with. The sink `extra` is refused until `open` is set. */
async function project() {
  const seen = [];
  const extra = { open: false, seen: [] };
  const server = createServer(async (request, response) => {
    const records = (await json(request)).map((record) => ({ ...record, bearer: request.headers.authorization }));
    if (request.url === '/extra' && !extra.open) response.statusCode = 503;
    else (request.url === '/extra' ? extra.seen : seen).push(...records);
    response.end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  const sink = (name: string, token: string) =>
    `  ${name}: { from: signer, type: http, url: "http://127.0.0.1:${server.address().port}/${name}", headers: { Authorization: "${token}" } }\n`;
  const workflow = `name: w
sources: { in: { type: http } }
services: { signer: { from: in, module: signer.ts, params: { login: "\${DB_PASSWORD}", salt: canary-salt } } }
sinks:
${sink('out', '${TOKEN}')}`;
  const cwd = scratch({
    'w.yaml': workflow,
    'more.yaml': workflow + sink('extra', 'canary-extra'),
    'signer.ts': SIGNER,
  });
  let sent = 0;
  return {
    cwd,
    extra,
    start: (env, dataDir?: string, file = 'w.yaml') =>
      startRun([join(cwd, file)], { env, dataDir, args: ['--workers', '1'] }),
    async succeeds(args: string[], env = {}) {
      const { code, stderr } = await cli(args, { cwd, env });
      expect(code, stderr).toBe(0);
    },
    async runsWith(run: Run, { DB_PASSWORD, TOKEN }, salt: string) {
      const n = ++sent;
      await run.ingest('w', 'in', [{ n }]);
      const record = await run.waitFor(() => seen.find((other) => other.n === n));
      expect(record).toEqual({ n, signed: digest(DB_PASSWORD, salt), bearer: TOKEN });
    },
  };
}

const environment = (name: string) => ({ DB_PASSWORD: `canary-db-${name}`, TOKEN: `canary-token-${name}` });

test('secrets last through apply, deploy, restarts, a rotation and a rollback, and are never stored', async () => {
  const { cwd, start, succeeds, runsWith, extra } = await project();
  const [first, shell, rotated] = ['first', 'shell', 'rotated'].map(environment);
  const nothingStored = () => expect(filesMatching(CANARY, join(cwd, '.contraflow'))).toEqual([]);

  let run = await start(first, undefined, 'more.yaml');
  await run.ingest('w', 'in', [{ fail: true }]);
  await runsWith(run, first, 'canary-salt');
  nothingStored();
  await succeeds(['apply', 'w.yaml', '--no-trial'], shell);
  await succeeds(['deploy', 'signer', '--params', '{"salt":"canary-live"}', '--no-trial']);
  await runsWith(run, shell, 'canary-live');
  await succeeds(['backup', 'w.backup']);
  await run.kill();
  nothingStored();
  expect(filesMatching(CANARY, join(cwd, 'w.backup'))).toEqual([]);
  expect(filesMatching(/cannot log in with \*\*\*/, join(cwd, 'w.backup'))).toHaveLength(1);

  extra.open = true;
  run = await start({ ...shell, TOKEN: rotated.TOKEN });
  await runsWith(run, { ...shell, TOKEN: rotated.TOKEN }, 'canary-live');
  expect(await run.waitFor(() => extra.seen[0])).toMatchObject({ n: 1, bearer: 'canary-extra' });
  await succeeds(['rollback', 'signer']);
  await runsWith(run, { ...shell, TOKEN: rotated.TOKEN }, 'canary-salt');
  await run.stop();
  nothingStored();
});

test('a backup runs on another machine with the secrets of its file, and asks by name for any other', async () => {
  const { cwd, start, succeeds, runsWith, extra } = await project();
  const [original, there] = ['original', 'there'].map(environment);
  let run = await start(original, undefined, 'more.yaml');
  await runsWith(run, original, 'canary-salt');
  await succeeds(['apply', 'w.yaml', '--no-trial'], original);
  await succeeds(['backup', 'plain.backup']);
  await succeeds(['deploy', 'signer', '--params', '{"salt":"canary-live"}', '--no-trial']);
  await run.stop();
  await succeeds(['backup', 'live.backup']);
  const variableFor = (setting: string, text: string) =>
    new RegExp(`the secret in ${setting} is missing[^]*?(CONTRAFLOW_SECRET_\\w+)`).exec(text)?.[1];

  await succeeds(['restore', 'plain.backup', '--data-dir', 'b']);
  run = await start(there, 'b');
  await runsWith(run, there, 'canary-salt');
  const ofExtra = await run.waitFor(() => variableFor('sinks.extra.headers.Authorization', run.output.stderr));
  await run.stop();
  extra.open = true;
  run = await start({ ...there, [ofExtra]: 'canary-given' }, 'b');
  expect(await run.waitFor(() => extra.seen[0])).toMatchObject({ n: 1, bearer: 'canary-given' });
  await run.stop();

  await succeeds(['restore', 'live.backup', '--data-dir', 'c']);
  const refused = await cli(['run', 'w.yaml', '--data-dir', 'c', '--port', '0'], { cwd, env: original });
  expect(refused.code).not.toBe(0);
  const ofSalt = variableFor('services.signer.params.salt', refused.stderr);
  cpSync(join(cwd, 'c'), join(cwd, 'd'), { recursive: true });
  await (await start({ ...original, [ofSalt]: 'canary-live' }, 'c')).stop();
  await runsWith(await start(original, 'c'), original, 'canary-live');

  const [, key] = /(keys\/\w+\.json) copied/.exec(refused.stderr);
  writeFileSync(join(cwd, 'd', key), readFileSync(join(cwd, '.contraflow', key)));
  await runsWith(await start(original, 'd'), original, 'canary-live');
  const stored = ['b', 'c', 'd', 'plain.backup', 'live.backup'].map((name) => join(cwd, name));
  expect(filesMatching(CANARY, ...stored)).toEqual([]);
  const { document } = JSON.parse(readFileSync(join(cwd, '.contraflow', key), 'utf8'));
  expect(readFileSync(join(cwd, 'live.backup')).includes(document)).toBe(false);
});
