import '../../src/app/connectors.js';
import { randomUUID } from 'node:crypto';
import { expect, inject, onTestFinished, test, vi } from 'vitest';
import { Topics } from '../../src/cluster/topics.js';
import { rdkafka } from './support/cluster.js';

/** Makes the topics on the real broker, behind a policy such as a managed Kafka has. Gives the control topic's settings. */
async function createUnder(allows: (key: string, value: string) => boolean, code = 44) {
  const { AdminClient } = rdkafka();
  const { create } = AdminClient;
  const made = {};
  const spy = vi.spyOn(AdminClient, 'create').mockImplementation((settings) => {
    const admin = create(settings);
    const createTopic = admin.createTopic.bind(admin);
    admin.createTopic = (topic, timeout, done) => {
      const refused = Object.entries(topic.config).find(([key, value]) => !allows(key, value));
      if (refused) return done(Object.assign(new Error(`${refused[0]} is not allowed`), { code }));
      made[topic.topic] = topic.config;
      createTopic(topic, timeout, done);
    };
    return admin;
  });
  onTestFinished(() => spy.mockRestore());
  const prefix = `test-${randomUUID().slice(0, 8)}`;
  const topics = new Topics({ brokers: [inject('kafka')], prefix, partitions: 1, retention: 86_400_000 });
  await topics.createFor([]);
  return made[topics.control];
}

test("segments are no smaller than Confluent Cloud's minimum", async () => {
  const config = await createUnder((key, value) => key !== 'segment.bytes' || Number(value) >= 52_428_800);
  expect(config).toMatchObject({ 'segment.bytes': '52428800', 'segment.ms': '600000' });
});

test.each([40, 44])('tuning that a Kafka refuses with error %i is left to it', async (code) => {
  const config = await createUnder((key) => /^(cleanup|retention|min\.compaction|max\.message)/.test(key), code);
  expect(config).toEqual({ 'cleanup.policy': 'compact', 'max.message.bytes': '8000000' });
});

test('a setting that the data rests on is never given up', async () => {
  await expect(createUnder((key) => key !== 'cleanup.policy')).rejects.toThrow(
    /control-2 cannot be made: cleanup.policy is not allowed/,
  );
});
