import '../../src/app/connectors.js';
import { parser } from 'mqtt-packet';
import { describe, expect, it } from 'vitest';
import { audit, Ledger } from '../../src/loadtest/audit.js';
import { markReader, now, publishTemplate, scheduleOf } from '../../src/loadtest/messages.js';
import { checkIsLocal, chooseTarget } from '../../src/loadtest/target.js';
import { connectorsOf } from '../../src/workflow/connector-list.js';
import type { WorkflowSpec } from '../../src/workflow/spec.js';

it.each([
  ['constant', 100, [500, 500, 500, 500, 500]],
  ['step', 100, [100, 200, 300, 400, 500]],
  ['ramp', 0, [50, 150, 250, 350, 450]],
  ['spike', 100, [100, 100, 500, 100, 100]],
  ['spike', 0, [0, 0, 500, 0, 0]],
] as const)('schedules %s from %i', (shape, baseRate, expected) => {
  const { total, dueAt } = scheduleOf({ shape, baseRate, rate: 500, durationMs: 5000 });
  const bySecond = [0, 0, 0, 0, 0];
  for (let serial = 0; serial < total; serial++) bySecond[Math.floor(dueAt(serial) / 1000 + 1e-9)]++;
  expect(bySecond).toEqual(expected);
});

it('writes frames that an MQTT parser reads, with a mark that only its own run finds', () => {
  const fleet = { run: 'abc123', vehicles: 100, timeField: 'gps.at' };
  const { template, idAt } = publishTemplate('$share/g/ö/{depot}/{vehicle}/#', fleet);
  const [frame, due] = [Buffer.from(template.bytes), 1_767_268_800_042.5];
  template.stamp(frame, 0, 1242, due);
  frame.writeUInt16BE(513, idAt);
  const packets: { payload: Buffer }[] = [];
  parser()
    .on('packet', (packet) => packets.push(packet as never))
    .parse(frame);
  expect(packets).toMatchObject([{ qos: 1, messageId: 513, topic: 'ö/loadtest/loadtest-0000042/loadtest' }]);
  const [{ payload }] = packets;
  expect(JSON.parse(`${payload}`)).toMatchObject({ vehicle: 'loadtest-0000042', gps: { at: 1_767_268_800_042 } });
  const found: number[][] = [];
  for (const run of ['abc123', 'abc124']) markReader(run, (...mark) => found.push(mark))(payload);
  expect(found).toEqual([[1242, due]]);
});

it('audits by counts unless marks are required, and times from when a message was due', () => {
  const ledger = new Ledger();
  for (let count = 0; count < 3000; count++) ledger.acknowledge(ledger.send(), now() - 60_000);
  expect(ledger.toAcknowledgement.overall()?.p50).toBeGreaterThan(59_000);
  const counts = { processed: 3000, waiting: 0, deadLetters: 0, dropped: 0 };
  expect(audit(ledger, counts, 'tried')).toMatchObject({ by: 'counts', lost: 0, problems: [] });
  expect(audit(ledger, { ...counts, processed: 2990 }, 'none').lost).toBe(10);
  expect(audit(ledger, { ...counts, deadLetters: 4 }, 'none').problems).toHaveLength(1);
  expect(audit(ledger, counts, 'required')).toMatchObject({ by: 'results', lost: 3000 });
});

describe('choosing a target, which connects to nothing', () => {
  const local = new URL('http://127.0.0.1:7117');
  const list = (url?: string, format = 'json') =>
    connectorsOf({
      name: 'fleet',
      broker: { host: '0.0.0.0', port: 1999 },
      sources: { vehicles: { type: 'mqtt', url, format, topic: ['in/{vehicle}'] } },
      services: {},
      sinks: { out: { type: 'mqtt', url, topic: 'out/v-{vehicle}/x', from: [{ node: 'vehicles' }] } },
    } as unknown as WorkflowSpec);

  it('finds the embedded broker and both topics', () => {
    expect(chooseTarget(list(), local, {})).toMatchObject({
      input: { broker: 'mqtt://127.0.0.1:1999', topic: 'in/{vehicle}' },
      results: { broker: 'mqtt://127.0.0.1:1999', topic: 'out/+/x' },
    });
  });

  it('stays on this machine unless told, and learns no password', () => {
    const remote = list('mqtt://fleet:hunter22@broker.invalid');
    expect(JSON.stringify(remote)).not.toContain('hunter22');
    expect(() => chooseTarget(remote, local, {})).toThrow(/broker at broker.invalid is not on this machine/);
    expect(() => checkIsLocal('runtime', new URL('http://gateway.invalid'), {})).toThrow(/--allow-remote/);
    expect(chooseTarget(remote, local, { allowRemote: true }).input).toMatchObject({ broker: 'mqtt://broker.invalid' });
  });

  it('names what cannot be loaded or read', () => {
    expect(() => chooseTarget(list(), local, { source: 'vans' })).toThrow(/"vans".*vehicles/s);
    expect(() => chooseTarget(list(), local, { sink: 'log' })).toThrow(/"log".*out/s);
    expect(() => chooseTarget(list(undefined, 'protobuf'), local, {})).toThrow(/reads protobuf/);
  });
});
