import { once } from 'node:events';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { json } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import type { Run } from '../support/cli.js';
import { counter } from '../support/services.js';
import { balanced, clusterProject, readTopic, statusOf, succeeds } from './support/cluster.js';

/**
 * Empties a partition as retention does, and gives its new first offset. A broker looks at retention only every few
 * minutes and the client has no such call, so this is a DeleteRecords request of version 0.
 */
async function expire(broker: string, topic: string, partition = 0) {
  const int = (bytes: number, value: number) =>
    Buffer.from(
      BigInt.asUintN(8 * bytes, BigInt(value))
        .toString(16)
        .padStart(2 * bytes, '0'),
      'hex',
    );
  const header = [int(2, 21), int(2, 0), int(4, 1), int(2, -1)];
  const toTheEnd = [int(4, 1), int(4, partition), int(8, -1)];
  const request = Buffer.concat([
    ...header,
    int(4, 1),
    int(2, topic.length),
    Buffer.from(topic),
    ...toTheEnd,
    int(4, 30_000),
  ]);
  const { hostname, port } = new URL(`tcp://${broker}`);
  const socket = connect(Number(port), hostname);
  socket.write(Buffer.concat([int(4, request.length), request]));
  const [answer] = await once(socket, 'data');
  socket.destroy();
  expect(answer.readInt16BE(answer.length - 2), `the error code for ${topic}`).toBe(0);
  return Number(answer.readBigInt64BE(answer.length - 10));
}

const fixes = (count: number) => Array.from({ length: count }, (_, at) => ({ vehicle: `bus-${at % 10}` }));
const lettersOf = async (node: Run) => (await succeeds(node, 'dead-letters')).letters;
const rangeTo = (end: number, topic: string, partition = 0) =>
  expect.stringMatching(`^Kafka deleted offsets \\d+ to ${end - 1} of ${topic}, partition ${partition}, `);

const pinnedCounter = () =>
  clusterProject(
    {
      cluster: { partitions: 2 },
      scheduling: { sites: { home: {}, edge: {} } },
      sources: { in: { type: 'http' } },
      services: { count: { from: ['in'], module: './v1.ts', site: 'edge' } },
      sinks: { out: { from: ['count'], type: 'kafka', topic: '$PREFIX.out', key: 'vehicle' } },
    },
    { 'v1.ts': counter(1) },
  );
type Project = ReturnType<typeof pinnedCounter>;
const startEdge = (project: Project) => project.start('edge', ['--site', 'edge', '--pinned-only']);

async function fixesInInboxes({ brokers, prefix }: Project) {
  const parcels = await readTopic(brokers, `${prefix}.inbox.edge`, (text) => text.split('bus-').length - 1);
  return () => parcels.reduce((sum, { value }) => sum + value, 0);
}

test('a journal and inboxes that expire are reported, and counting goes on from the state', async () => {
  const project = pinnedCounter();
  const { brokers, prefix } = project;
  const [first, edge] = await Promise.all([project.start('home'), startEdge(project)]);
  await balanced(first, 2);
  const out = await readTopic(brokers, `${prefix}.out`);
  await first.ingest('fleet', 'in', fixes(20));
  await first.waitFor(() => out.length === 20);

  // With no node for the service, a few hundred of these reach its inboxes and the rest wait in the journal.
  await edge.stop();
  await first.ingest('fleet', 'in', fixes(2000));
  const sequenced = await fixesInInboxes(project);
  await first.waitFor(() => sequenced() > 20);
  await first.stop();
  const journalEnd = await expire(brokers, `${prefix}.journal`);
  const inboxEnds = [await expire(brokers, `${prefix}.inbox.edge`), await expire(brokers, `${prefix}.inbox.edge`, 1)];

  const [home] = await Promise.all([project.start('home'), startEdge(project)]);
  await home.ingest('fleet', 'in', fixes(10));
  await home.waitFor(() => out.length === 30);
  for (const { vehicle } of fixes(10)) {
    expect(out.filter(({ key }) => key === vehicle).map(({ value }) => value.n)).toEqual([1, 2, 3]);
  }
  await home.waitFor(async () => (await statusOf(home)).sources[0].in === 2030);
  const status = await statusOf(home);
  expect(status).toMatchObject({ backlog: 0, deadLetters: 3, gaps: { length: 3 } });
  const letters = (await lettersOf(home)).sort((a, b) => a.node.localeCompare(b.node));
  expect(letters).toMatchObject([
    { reason: 'expired', node: 'journal', error: rangeTo(journalEnd, `${prefix}.journal`) },
    ...inboxEnds.map((end, at) => ({ node: `task edge.${at}`, error: rangeTo(end, `${prefix}.inbox.edge`, at) })),
  ]);
  const inInboxes = Number(/at most (\d+) messages/.exec(letters[1].error)?.[1]);
  expect(status.sources[0].skipped).toEqual({ expired: 2000 - inInboxes });
  expect((await home.cli(['status'])).stdout).toContain(letters[0].error);
  expect(home.output.stderr).toContain(letters[0].error);
});

test('a task runs the epochs that are left after a gap in its inbox', async () => {
  const project = pinnedCounter();
  const { brokers, prefix } = project;
  const [home, edge] = await Promise.all([project.start('home'), startEdge(project)]);
  await balanced(home, 2);
  const out = await readTopic(brokers, `${prefix}.out`);
  const inInboxes = await fixesInInboxes(project);
  await home.ingest('fleet', 'in', fixes(10));
  await home.waitFor(() => out.length === 10);

  await edge.stop();
  await home.ingest('fleet', 'in', fixes(10));
  await home.waitFor(() => inInboxes() === 20);
  for (const partition of [0, 1]) await expire(brokers, `${prefix}.inbox.edge`, partition);
  await home.ingest('fleet', 'in', fixes(10));
  await home.waitFor(() => inInboxes() === 30);
  await startEdge(project);
  await home.waitFor(() => out.length === 20);
  expect(out.slice(10).map(({ value }) => value.n)).toEqual(Array(10).fill(2));
  expect((await lettersOf(home)).map(({ node }) => node).sort()).toEqual(['task edge.0', 'task edge.1']);
});

test("an outbox that expires is reported with no further output, and the sink's next records arrive", async () => {
  const received: { n: number }[] = [];
  let down = true;
  const server = createServer(async (request, response) => {
    const records = await json(request);
    if (!down) received.push(...[records].flat());
    response.writeHead(down ? 503 : 200).end();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  const project = clusterProject(
    {
      cluster: { partitions: 1 },
      sources: { in: { type: 'http' } },
      services: { count: { from: ['in'], module: './v1.ts' } },
      sinks: { out: { from: ['count'], type: 'http', url: `http://127.0.0.1:${server.address().port}` } },
    },
    { 'v1.ts': counter(1) },
  );
  const first = await project.start('a');
  await balanced(first, 1);
  await first.ingest('fleet', 'in', fixes(20));
  await first.waitFor(async () => (await statusOf(first)).sinks[0].pending === 20);
  await first.stop();
  // Ids go to the source with its two steps, the service and then the sink.
  const topic = `${project.prefix}.outbox.5`;
  const end = await expire(project.brokers, topic);

  down = false;
  const node = await project.start('a');
  await node.waitFor(async () => (await statusOf(node)).sinks[0].pending === 0);
  expect(await lettersOf(node)).toMatchObject([{ reason: 'expired', node: 'out', error: rangeTo(end, topic) }]);
  await node.ingest('fleet', 'in', fixes(1));
  await node.waitFor(async () => (await statusOf(node)).sinks[0].out === 1);
  expect(received).toMatchObject([{ n: 3 }]);
  expect((await statusOf(node)).gaps).toEqual([expect.stringContaining('20 records')]);
});
