/** The three suites on the cluster's parts, with real Kafka clients or those in memory. */
import { onTestFinished } from 'vitest';
import { Attempt, takeOver } from '../../src/cluster/attempt.js';
import type { NodeContext } from '../../src/cluster/context.js';
import { Chunks, KafkaJournal } from '../../src/cluster/io/journal.js';
import { KafkaLogReader } from '../../src/cluster/tasks/journal-reader.js';
import { KafkaStateStore } from '../../src/cluster/tasks/state-store.js';
import type { Plan } from '../../src/workflow/plan.js';
import { type Clients, contextOf, observe, rolesOf, TestNode } from '../simulation/cluster.js';
import { appendEntry, drawScenario, type Revision } from '../simulation/scenario.js';
import { until } from '../support/scratch.js';
import { exchangeContract, logContract, stateStoreContract } from './suites.js';

/** A new cluster with the topics of that plan. */
export type NewCluster = (
  plan: Plan,
  partitions: number,
) => Promise<{ spec: NodeContext['spec']; connect(node: string): Promise<Clients> }>;

export function kafkaContracts(name: string, newCluster: NewCluster) {
  async function nodesOf(revisions: Revision[], partitions: number) {
    const { spec, connect } = await newCluster(revisions[0].plan, partitions);
    let nodes = 0;
    return async () => contextOf(`n${++nodes}`, await connect(`n${nodes}`), spec, revisions);
  }

  /** Each holder fences the one before. Its plan has the tables 1 and 2. */
  async function holders() {
    const [revision] = drawScenario(3, { changes: 0, kinds: ['scan'], services: 2 }).revisions;
    for (const [at, deployment] of Object.values(revision.plan.deployments).entries()) deployment.table = at + 1;
    const join = await nodesOf([revision], 1);
    return async () => {
      const context = await join();
      const attempt = new Attempt(context.changed);
      onTestFinished(() => attempt.cleanUp());
      return { context, attempt, transactor: await takeOver(context, 'holder', attempt) };
    };
  }

  logContract(name, async () => {
    const next = await holders();
    return async () => {
      const { context, attempt, transactor } = await next();
      const writer = new KafkaJournal(context.topics.journal, {
        ticked() {},
        commit: (messages) => transactor.commit(messages),
        failed: attempt.fail,
      });
      const reader = new KafkaLogReader(context, attempt, { seq: 1, offset: 0, skip: 0 });
      return Object.assign(reader, { append: writer.append.bind(writer), sync: writer.sync.bind(writer) });
    };
  });

  stateStoreContract(name, async () => {
    const next = await holders();
    return async () => {
      const { context, attempt, transactor } = await next();
      return new KafkaStateStore(context, { name: '_any.0', partition: 0 }, transactor, attempt);
    };
  });

  exchangeContract(`through ${name}`, async ({ entries, revisions }) => {
    const join = await nodesOf(revisions, 3);
    const node = new TestNode(await join(), (_channel, delivery) => queueMicrotask(delivery), 2);
    const outside = await join();
    const { result, isDone } = observe(outside, revisions, entries.length);
    const chunks = new Chunks(2000);
    for (const entry of entries) appendEntry({ append: chunks.add.bind(chunks) }, entry, revisions[0]);
    for (const chunk of chunks.take(outside.topics.journal)) await outside.writer.send(chunk);
    const failures: Error[] = [];
    for (const role of rolesOf(3, revisions)) node.take(role, (error) => failures.push(error));
    await until(() => failures.length > 0 || isDone());
    await Promise.all(rolesOf(3, revisions).map((role) => node.drop(role)));
    if (failures.length > 0) throw failures[0];
    return result;
  });
}
