import { groupOf } from '../../base/key-groups.js';
import type { Outbox } from '../../storage/contracts.js';
import { ownerOfGroup } from '../executor/assignment.js';
import { DEAD_LETTERS } from '../executor/epoch-store.js';
import type { Setup } from '../executor/worker-group.js';
import type { WorkflowRun } from '../local/workflow-run.js';
import type { DeadLetterFilter, KeyState, TappedRecord, WorkflowInspection } from '../public/handles.js';
import { OutboxLetters } from './dead-letters.js';
import { keyedService, stateFound, tapWatcher } from './probes.js';

export class Inspector implements WorkflowInspection {
  constructor(private readonly run: WorkflowRun) {}

  tap(target: string, listener: (records: TappedRecord[], missed: number) => void): () => void {
    return this.run.probes.watchers.add(tapWatcher(this.run.plans.latest, target, listener));
  }

  async state(service: string, key: string): Promise<KeyState> {
    const { run } = this;
    // During a change, the key may be on its way to another worker.
    do await run.until(() => !run.coordinator.busy);
    while (run.coordinator.busy);
    const { workers, setup } = run.coordinator;
    const { plan, assignment } = setup as Setup;
    const id = keyedService(plan, service);
    const owner = workers.thread(ownerOfGroup(assignment.pools[id], groupOf(key)));
    return stateFound({ service, key, states: await owner.call('readKey', [id, key]) });
  }

  deadLetters(filter: DeadLetterFilter & { limit?: number } = {}): ReturnType<WorkflowInspection['deadLetters']> {
    return this.bundleStore.list(filter, this.run.intake.retried);
  }

  async retryDeadLetters(filter: DeadLetterFilter = {}): ReturnType<WorkflowInspection['retryDeadLetters']> {
    const { run } = this;
    await run.until(() => true);
    return this.bundleStore.retry(filter, {
      plan: () => run.plans.latest,
      retried: () => run.intake.retried,
      send: (entries, letters) => run.intake.retry(entries, letters),
    });
  }

  async purgeDeadLetters(): ReturnType<WorkflowInspection['purgeDeadLetters']> {
    await this.run.until(() => true);
    if (!this.letters.stalled) await this.letters.sync();
    return { purged: await this.letters.purge() };
  }

  private get letters(): Outbox {
    return this.run.sinks.outboxes.get(DEAD_LETTERS) as Outbox;
  }

  private get bundleStore(): OutboxLetters {
    return new OutboxLetters(this.letters);
  }
}
