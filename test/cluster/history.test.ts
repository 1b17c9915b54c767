import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { jsonValue } from '../../src/cluster/formats.js';
import { Writer } from '../../src/kafka/writers.js';
import { between, CHAIN_FILES, chain, fixes, numbered, summed } from '../history/support.js';
import { parseLines, readRecords } from '../support/cli.js';
import { counter } from '../support/services.js';
import { balanced, clusterProject, readTopic, statusOf, succeeds } from './support/cluster.js';

test('any node replays history, and a backfill takes over at one entry', async () => {
  const files = {
    ...CHAIN_FILES,
    'count.ts': counter(1),
    'doubled.ts': counter(2, '', 'map((fix) => ({ ...fix, n: 2 * fix.n }))'),
  };
  const project = clusterProject({ ...chain(), cluster: { partitions: 2, retention: '80s' } }, files);
  const [a, b] = await Promise.all([project.start('a'), project.start('b')]);
  const { nodes } = await balanced(a, 2);
  const other = nodes.find(({ name }) => name === 'a').leads ? b : a;
  const out = () => readRecords(join(project.folder, 'out.ndjson'));
  await a.ingest('fleet', 'in', fixes(30));
  await a.waitFor(() => out().length === 30);
  await succeeds(a, 'deploy', 'count', 'doubled.ts', '--no-trial');
  await b.ingest('fleet', 'in', fixes(30, 30));
  expect(parseLines((await other.cli(['replay', 'sum', '--since', '1h'])).stdout)).toEqual(
    summed(inputOf(60), 'vehicle'),
  );

  // From here on, a replay starts from state that the tasks have kept.
  const kept = await readTopic(project.brokers, `${project.prefix}.history-state`, String);
  await a.waitFor(() => kept.length >= 4);
  const since = await between();
  let [sent, isDone] = [60, false];
  const deploy = succeeds(other, 'deploy', 'sum', 'by-route.ts', '--since', String(since), '--no-trial').finally(() => {
    isDone = true;
  });
  for (; !isDone; sent += 5) await a.ingest('fleet', 'in', fixes(5, sent));
  await a.ingest('fleet', 'in', fixes(5, sent));
  const [input, { backfill }] = [inputOf(sent + 5), await deploy];
  await a.waitFor(() => out().length === input.length);
  expect(out()).toEqual([
    ...summed(input.slice(0, 60 + backfill.messages), 'vehicle'),
    ...summed(input.slice(60), 'route').slice(backfill.messages),
  ]);
  const queried = await a.cli(['sql', 'SELECT * FROM sum', '--since', String(since)]);
  expect(parseLines(queried.stdout), queried.stderr).toEqual(out().slice(60));

  // A node asks the sequencer to hold still, and is lost.
  const writer = await Writer.open({ brokers: [project.brokers] });
  onTestFinished(() => writer.close());
  const progress = await readTopic(project.brokers, `${project.prefix}.progress`, String);
  const { revision } = await statusOf(a);
  const value = jsonValue({ revision, table: 2 ** 40, node: 'b', heldAt: Date.now() - 12_000 });
  await writer.send({ topic: `${project.prefix}.control-2`, partition: 0, key: `handover/${2 ** 40}`, value });
  await a.waitFor(() => progress.some((row) => row.value.includes(`"held":${revision}`)));
  await a.ingest('fleet', 'in', fixes(1, input.length));
  await a.waitFor(() => out().length > input.length);
  expect(out().at(-1)).toEqual(summed(inputOf(input.length + 1).slice(60), 'route').at(-1));
  expect((await statusOf(a)).revision).toBe(revision + 1);
});

const inputOf = (count: number) =>
  numbered(fixes(count)).map((fix, at) => ({ ...fix, n: at < 30 ? fix.n : 2 * fix.n }));
