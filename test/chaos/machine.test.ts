import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { readRecords } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { createRig } from './support/rig.js';
import { spawnSubject } from './support/subject.js';

const HOUR = 3_600_000;

test('worker threads crash', async () => {
  const rig = await createRig({ eager: true });
  await rig.start();
  for (const worker of [0, 1]) {
    await rig.flowing();
    const logged = rig.subject.log.length;
    await rig.subject.inject({ crashWorker: worker });
    await rig.subject.waitFor(() => rig.subject.log.includes('a worker was replaced', logged));
  }
  await rig.audit();
});

test('a full disk withholds acknowledgements for several keepalives, with the connection up, then work resumes', async () => {
  const rig = await createRig({ eager: true, keepalive: '2s' });
  await rig.start();
  await rig.flowing();
  const { connections } = rig.input.proxy;
  await rig.subject.inject({ diskFull: true });
  const from = rig.ledger.sent.length;
  await sleep(6500);
  const posted = rig.ledger.sent.slice(from).filter(({ vehicle }) => vehicle.startsWith('http'));
  expect(posted.filter(({ serial }) => rig.ledger.acknowledged.has(serial))).toEqual([]);
  expect((await rig.subject.status()).sources[0].connected).toBe(true);
  await rig.subject.inject({ diskFull: false });
  await rig.audit();
  expect(rig.input.proxy.connections).toBe(connections);
});

test('a kill on a full disk loses nothing', async () => {
  const rig = await createRig({ eager: true });
  await rig.start();
  await rig.flowing();
  await rig.subject.inject({ diskFull: true });
  await rig.subject.waitFor(() => /ENOSPC|space|full/.test(rig.subject.log));
  await rig.subject.stop();
  await rig.start();
  await rig.audit();
});

test('the wall clock steps both ways, while running and between two starts', async () => {
  const rig = await createRig({ eager: true });
  await rig.start();
  for (const clockOffset of [-HOUR, 24 * HOUR, 0]) {
    await rig.flowing();
    await rig.subject.inject({ clockOffset });
  }
  for (const clockOffset of [48 * HOUR, -24 * HOUR]) {
    await rig.flowing();
    await rig.subject.stop();
    await rig.start({ clockOffset });
  }
  await rig.audit();
});

test('timers on arrival time still fire after the clock is set back', async () => {
  const folder = scratch({
    'remind.ts': `
      import { defineService, keyedProcess } from 'contraflow';
      export default defineService({
        key: (message) => message.vehicle,
        pipeline: (messages$) => messages$.pipe(keyedProcess('reminder', {
          onRecord(message, context) {
            context.state = message;
            context.setTimer(context.time + 100);
          },
          onTimer: (context) => context.emit(context.state),
        })),
      });`,
    'workflow.yaml': JSON.stringify({
      name: 'clock',
      sources: { posts: { type: 'http' } },
      services: { remind: { from: 'posts', module: './remind.ts' } },
      sinks: { file: { from: 'remind', type: 'file', path: 'out.ndjson' } },
    }),
  });
  const subject = spawnSubject(folder, false, {});
  await subject.ready();
  await subject.request('/ingest/clock/posts', { vehicle: 'before' });
  await subject.inject({ clockOffset: -HOUR });
  await subject.request('/ingest/clock/posts', { vehicle: 'after' });
  const reminded = () => readRecords(join(folder, 'out.ndjson')).map(({ vehicle }) => vehicle);
  await subject.waitFor(() => reminded().length >= 2);
  expect(reminded().sort()).toEqual(['after', 'before']);
});
