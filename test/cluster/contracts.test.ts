import { randomUUID } from 'node:crypto';
import { inject, onTestFinished } from 'vitest';
import { Topics } from '../../src/cluster/topics.js';
import { Follower } from '../../src/kafka/follower.js';
import { Transactor, Writer } from '../../src/kafka/writers.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { kafkaContracts } from '../contracts/kafka.js';

kafkaContracts('Kafka', async (plan, partitions) => {
  const cluster = { brokers: [inject('kafka')], prefix: `contract-${randomUUID().slice(0, 8)}`, partitions };
  const workflow = { cluster, sources: { in: { type: 'http' } }, sinks: { out: { from: 'in', type: 'stdout' } } };
  const spec = parseWorkflow(JSON.stringify(workflow), { file: '/contract/workflow.json' }).spec.cluster;
  const topics = new Topics(spec);
  await Promise.all([topics.createFor([]), topics.createForPlan(plan)]);
  return {
    spec,
    async connect(node) {
      const [follower, writer] = await Promise.all([Follower.open(spec, topics.name(node)), Writer.open(spec)]);
      onTestFinished(async () => void (await Promise.all([follower.close(), writer.close()])));
      return { follower, writer, openTransactor: (id, hurried) => new Transactor(spec, id, hurried) };
    },
  };
});
