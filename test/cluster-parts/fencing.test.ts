import { expect, onTestFinished, test, vi } from 'vitest';
import { StageRunner } from '../../src/cluster/tasks/stage-runner.js';
import { contextOf, TestNode } from '../simulation/cluster.js';
import { FENCED, MemoryKafka } from '../simulation/memory-kafka.js';
import { drawScenario } from '../simulation/scenario.js';
import { until } from '../support/scratch.js';

test('a fenced sequencer leaves its worker on the old plan, which the tasks there may still need', async () => {
  const deliver = (_channel: string, delivery: () => void) => queueMicrotask(delivery);
  const kafka = new MemoryKafka({ deliver, later: async (_channel, work) => work() });
  const [first] = drawScenario(3, { changes: 0 }).revisions;
  const published = [first];
  const context = contextOf('n0', kafka.connect('n0'), { prefix: 'fencing', partitions: 1 }, published);
  const taken = vi.spyOn(StageRunner.prototype, 'takeClusterPlan');
  onTestFinished(() => taken.mockRestore());
  const failures: string[] = [];
  new TestNode(context, deliver, 1).take('sequencer', ({ message }) => failures.push(message));
  await until(() => context.progress.sequencer !== undefined);

  await kafka.connect('n1').openTransactor(context.topics.name('sequencer')).fence();
  published.push({ ...first, plan: { ...first.plan, revision: 2 } });
  context.changed.notify();
  await until(() => failures.length > 0);

  expect(failures).toEqual([FENCED]);
  expect(taken.mock.calls.map(([plan]) => plan.revision)).toEqual([1]);
});
