import { expect, test } from 'vitest';
import { ndjson, readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { farBroker } from './support/far-broker.js';
import { testTopic } from './support/topics.js';

test('a sink writes and a source reads over a round trip of 600 ms', async () => {
  const [topic, brokers] = [await testTopic(), await farBroker(600)];
  await topic.create();
  const records = Array.from({ length: 100 }, (_, n) => ({ n }));
  const folder = scratch({
    'in.ndjson': ndjson(records),
    'workflow.yaml': `
      sources:
        near: { type: file, path: in.ndjson }
        far: { type: kafka, brokers: "${brokers}", topic: ${topic.name}, start: earliest }
      sinks:
        there: { from: near, type: kafka, brokers: "${brokers}", topic: ${topic.name} }
        back: { from: far, type: file, path: out.ndjson }`,
  });
  await start(folder, { workers: 1 });
  await until(() => readLines(folder).length >= records.length);
  expect(readLines(folder)).toEqual(records);
});
