import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { connect, connectAsync } from 'mqtt';
import { expect, onTestFinished, test } from 'vitest';
import { parseLines, readRecords, startRun } from '../support/cli.js';
import { freePort, scratch, until } from '../support/scratch.js';
import { expectCountedOnce } from '../support/unanswered-clients.js';

test('what real clients send again after a lost connection or a kill counts once', async () => {
  const port = await freePort();
  const folder = scratch({
    'w.yaml': `broker: { port: ${port} }
sources: { in: { type: mqtt, topic: "fleet/{vehicle}" } }
sinks: { out: { from: in, type: file, path: out.ndjson } }`,
  });
  const start = () => startRun([join(folder, 'w.yaml')]);
  const run = await start();
  await expectCountedOnce(port, join(folder, 'out.ndjson'), () => run.kill().then(start));
});

test('through kills, a sink loses nothing for its subscribers, and a second workflow counts each record once', async () => {
  const port = await freePort();
  const folder = scratch({
    'first.yaml': `broker: { port: ${port} }
sources: { in: { type: http } }
sinks: { out: { from: in, type: mqtt, topic: results } }`,
    'second.yaml': `broker: { port: ${port} }
sources: { in: { type: mqtt, topic: results } }
sinks: { out: { from: in, type: file, path: out.ndjson } }`,
  });
  const start = () => startRun(['first.yaml', 'second.yaml'].map((file) => join(folder, file)));
  let run = await start();
  const lasting = { clientId: 'away', clean: false, reconnectPeriod: 0 };
  const away = await connectAsync(`mqtt://127.0.0.1:${port}`, lasting);
  await away.subscribeAsync('results', { qos: 1 });
  await away.endAsync();
  const viewer = spawn('mosquitto_sub', ['-h', '127.0.0.1', '-p', `${port}`, '-V', '5', '-t', 'results']);
  onTestFinished(() => void viewer.kill('SIGKILL'));
  let shown = '';
  viewer.stdout.on('data', (text) => {
    shown += text;
  });
  const viewed = () => new Set(parseLines(shown).map(({ n }) => n));
  const written = () => readRecords(join(folder, 'out.ndjson')).map(({ n }) => n);
  const sent = [];
  const send = (count) => {
    const records = Array.from({ length: count }, () => ({ n: sent.push(sent.length) - 1 }));
    return run.ingest('first', 'in', records);
  };
  await until(() => send(1).then(() => viewed().size > 0));
  const [firstViewed] = viewed();

  for (let kills = 0; kills < 2; kills++) {
    await send(200);
    await until(() => written().length >= sent.length);
    await send(200);
    await run.kill();
    run = await start();
  }
  await send(1);
  const missed = new Set();
  const back = connect(`mqtt://127.0.0.1:${port}`, lasting);
  back.on('message', (_topic, payload) => missed.add(JSON.parse(payload).n));
  onTestFinished(() => back.endAsync());
  const last = sent.at(-1);
  await until(() => missed.has(last) && viewed().has(last) && written().includes(last));
  expect([written(), [...missed], [...viewed()]]).toEqual([sent, sent, sent.slice(firstViewed)]);
});
