import { createHash } from 'node:crypto';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { cli, type Run, readRecords } from '../support/cli.js';
import { filesMatching } from '../support/stored-bytes.js';
import { balanced, clusterProject, succeeds } from './support/cluster.js';
import { textOfTopics } from './support/topic-text.js';

const SIGNER = `import { createHash } from 'node:crypto';
import { defineService } from 'contraflow';
import { map } from 'rxjs';
export default defineService({
  pipeline: (input, { params }) => input.pipe(map(({ n, fail }) => {
    if (fail) throw new Error('cannot log in with ' + params.password);
    return { n, signed: createHash('sha256').update([params.password, params.salt].join()).digest('hex') };
  })),
});`;

test('secrets reach every node, also after all have lost their disks, and never reach Kafka', async () => {
  const project = clusterProject(
    {
      cluster: { partitions: 2 },
      sources: { in: { type: 'http' } },
      services: { signer: { from: 'in', module: 'signer.ts', params: { password: '${DB}', salt: 'canary-salt' } } },
      sinks: { out: { from: 'signer', type: 'file', path: 'out.ndjson' } },
    },
    { 'signer.ts': SIGNER },
  );
  let sent = 0;
  const runsWith = async (node: Run, ...secrets: string[]) => {
    const n = ++sent;
    await balanced(node, 1);
    await node.ingest('fleet', 'in', [{ fail: true }, { n }]);
    const record = await node.waitFor(() => readRecords(join(project.folder, 'out.ndjson')).find((it) => it.n === n));
    expect(record.signed).toBe(createHash('sha256').update(secrets.join()).digest('hex'));
  };
  const stale = { DB: 'canary-stale' };

  const a = await project.start('a', [], { DB: 'canary-first' });
  const fromShell = { cwd: project.folder, env: { DB: 'canary-shell' } };
  const applied = await cli(['apply', 'workflow.json', '--no-trial', '--data-dir', 'data-a'], fromShell);
  expect(applied.code, applied.stderr).toBe(0);
  await succeeds(a, 'deploy', 'signer', '--params', '{"salt":"canary-live"}', '--no-trial');

  // A node that joins gets both from the other, and keeps them through a restart with no other there.
  const joined = await project.start('b', [], stale);
  await a.stop();
  await joined.stop();
  const b = await project.start('b', [], stale);
  await runsWith(b, 'canary-shell', 'canary-live');
  await b.stop();

  const refusal = await project.start('c', [], { DB: 'canary-shell' }).then(expect.unreachable, String);
  const [, variable] = /services\.signer\.params\.salt is missing.*?(CONTRAFLOW_SECRET_\w+)/s.exec(refusal);
  const c = await project.start('c', [], { DB: 'canary-shell', [variable]: 'canary-live' });
  const d = await project.start('d', [], stale);
  await c.stop();
  await runsWith(d, 'canary-shell', 'canary-live');

  const topics = await textOfTopics(project.brokers, project.prefix);
  expect(topics['dead-letters']).toContain('cannot log in with ***');
  expect(topics['control-2']).toContain('$sealed:');
  expect(Object.keys(topics).filter((name) => /canary/.test(topics[name]))).toEqual([]);
  expect(filesMatching(/canary/, ...['a', 'b', 'c', 'd'].map((name) => join(project.folder, `data-${name}`)))).toEqual(
    [],
  );
});
