/** The implementations that need no server. test/cluster/contracts.test.ts runs the same suites on a real Kafka. */
import { onTestFinished } from 'vitest';
import { codecs } from '../../src/app/codecs.js';
import { Condition } from '../../src/base/waiting.js';
import { Coordinator } from '../../src/runtime/executor/coordinator.js';
import { MemoryLog, MemoryOutbox, MemoryStateStore, workersInThread } from '../../src/runtime/executor/memory.js';
import { PlanSchedule } from '../../src/runtime/executor/plan-log.js';
import { DEAD_LETTERS } from '../../src/runtime/executor/progress.js';
import type { StartWorker } from '../../src/runtime/executor/worker-group.js';
import { compileService } from '../../src/runtime/modules/compile.js';
import { workersOnThreads } from '../../src/runtime/workers/worker-thread.js';
import { openDataDirectory } from '../../src/storage/data-directory.js';
import { MemoryKafka } from '../simulation/memory-kafka.js';
import { appendEntry, type Scenario } from '../simulation/scenario.js';
import { scratch, until } from '../support/scratch.js';
import { kafkaContracts } from './kafka.js';
import { exchangeContract, logContract, stateStoreContract } from './suites.js';

const inMemory =
  <T>(create: () => T) =>
  async () => {
    const only = create();
    return async () => only;
  };

const onDisk = (part: 'journal' | 'checkpoints') => async () => {
  const directory = await openDataDirectory(scratch());
  onTestFinished(() => directory.close());
  let storage: Awaited<ReturnType<typeof directory.workflow>> | undefined;
  return async () => {
    await storage?.close();
    storage = await directory.workflow('fleet', () => {});
    return storage[part];
  };
};

const onOneMachine =
  (workers: () => StartWorker) =>
  async ({ entries, revisions }: Scenario) => {
    const [{ plan }] = revisions;
    const [log, all, some, letters] = [new MemoryLog(), new MemoryOutbox(), new MemoryOutbox(), new MemoryOutbox()];
    for (const entry of entries) appendEntry(log, entry, revisions[0]);
    const failures: Error[] = [];
    const coordinator = new Coordinator({
      log,
      state: new MemoryStateStore(),
      outboxes: new Map([
        [plan.ids.all, all],
        [plan.ids.some, some],
        [DEAD_LETTERS, letters],
      ]),
      startWorker: workers(),
      plans: new PlanSchedule([{ seq: 1, plan }]),
      bundle: (name) => compileService({ module: `test/runtime/model/${name}.ts` }),
      changed: new Condition(),
      tuning: {},
      layoutFor: () => ({
        decoders: [1, 2],
        pools: Object.fromEntries(Object.keys(plan.deployments).map((name) => [name, [0, 1, 2]])),
      }),
      workerDied: ({ error }) => failures.push(error),
      storageFailed: (error) => failures.push(error),
    });
    coordinator.run().catch((error) => failures.push(error));
    await until(() => failures.length > 0 || coordinator.progress.seq === entries.length);
    await coordinator.stop();
    if (failures.length > 0) throw failures[0];
    return { outputs: { all: all.records, some: some.records }, deadLetters: letters.records.length, switches: [] };
  };

logContract(
  'memory',
  inMemory(() => new MemoryLog()),
);
logContract('segment files', onDisk('journal'));
stateStoreContract(
  'memory',
  inMemory(() => new MemoryStateStore()),
);
stateStoreContract('LMDB', onDisk('checkpoints'));
exchangeContract(
  'within a thread',
  onOneMachine(() => workersInThread(codecs)),
);
exchangeContract(
  'between threads',
  onOneMachine(() => workersOnThreads({})),
);

kafkaContracts("the simulation's Kafka", async (_plan, partitions) => {
  const kafka = new MemoryKafka({
    deliver: (_channel, delivery) => void setImmediate(delivery),
    later: async (_channel, work) => work(),
  });
  return { spec: { prefix: 'contract', partitions }, connect: async (node) => kafka.connect(node) };
});
