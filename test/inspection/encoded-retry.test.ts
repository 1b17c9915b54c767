import '../../src/app/connectors.js';
import { expect, test } from 'vitest';
import { Batch } from '../../src/runtime/engine/batch.js';
import { encodeForSink } from '../../src/runtime/executor/executor.js';
import { retryEntryOf } from '../../src/runtime/observe/dead-letters.js';
import { readOutputRecords } from '../../src/storage/output-records.js';
import type { Plan } from '../../src/workflow/plan.js';
import type { Topology } from '../../src/workflow/topology.js';

const plan = { ids: { out: 4 } } as unknown as Plan;
const topology = new Map([[4, { id: 4, name: 'out', kind: 'sink' }]]) as Topology;
const encoder = { route: () => 'new/topic', payload: (value: unknown) => JSON.stringify(value) };

test.each([
  ['JSON is encoded anew', '{"a":1}', 'utf8', 'new/topic'],
  ['text goes as it was', '12 km', 'utf8', 'old/topic'],
  ['bytes go as they were', 'gaFhAQ==', 'base64', 'old/topic'],
] as const)('of a message that a broker refused, %s', (_, payload, encoding, route) => {
  const message = { topic: 'old/topic', payload, encoding };
  const entry = retryEntryOf({ id: '1', node: 'out', reason: 'rejected', error: '', time: 0, message }, plan, topology);
  if (typeof entry === 'string') throw new Error(entry);
  const { input, record } = JSON.parse(entry.message.payload as string);
  const batch = new Batch();
  batch.step(9).push(record, 0);
  const [sent] = readOutputRecords(encodeForSink('out', encoder, batch.named(input))[1].bytes);
  expect([sent.route, sent.payload.toString(encoding)]).toEqual([route, payload]);
});
