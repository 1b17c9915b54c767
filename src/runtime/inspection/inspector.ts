import type { Outbox } from '../../storage/contracts.js';
import { topologyOf } from '../../workflow/topology.js';
import { workerOfGroup } from '../assignment.js';
import type { Setup } from '../coordinator/crew.js';
import { DEAD_LETTERS } from '../coordinator/epoch-store.js';
import { groupOf } from '../engine/key-groups.js';
import type { DeadLetterFilter, KeyState, TappedRecord, WorkflowInspection } from '../inspection-types.js';
import { NumberSet } from '../number-set.js';
import type { WorkflowRun } from '../workflow-run.js';
import { LetterShelf } from './letter-shelf.js';
import { keyedService, stateFound, tapWatcher } from './requests.js';
import { type RetryEntry, retryEntryOf } from './retry-entry.js';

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
    const { crew, setup } = run.coordinator;
    const { plan, assignment } = setup as Setup;
    const id = keyedService(plan, service);
    const owner = crew.thread(workerOfGroup(assignment.pools[id], groupOf(key)));
    return stateFound({ service, key, states: await owner.call('readKey', [id, key]) });
  }

  deadLetters(filter: DeadLetterFilter & { limit?: number } = {}): ReturnType<WorkflowInspection['deadLetters']> {
    return this.shelf.list(filter, this.run.intake.retried);
  }

  async retryDeadLetters(filter: DeadLetterFilter = {}): ReturnType<WorkflowInspection['retryDeadLetters']> {
    const { run, shelf } = this;
    const { intake } = run;
    await run.until(() => true);
    const stored = await shelf.stored(filter.numbers);
    const left = [...new Set(filter.numbers)]
      .filter((number) => !stored.has(number))
      .map((number) => ({ number, why: 'there is no dead letter with this number' }));
    const reportsRetried = filter.numbers !== undefined || filter.includeRetried;
    let retried = 0;
    for await (const page of shelf.pages(reportsRetried ? stored : stored.without(intake.retried), filter)) {
      // Nothing is awaited between the check and the mark, so two calls cannot both take a letter.
      const plan = run.plans.latest;
      const topology = topologyOf(plan);
      const entries: RetryEntry[] = [];
      const numbers: number[] = [];
      for (const { number, ...letter } of page) {
        const entry = intake.retried.has(number) ? 'it was already retried' : retryEntryOf(letter, plan, topology);
        if (typeof entry === 'string') left.push({ number, why: entry });
        else {
          entries.push(entry);
          numbers.push(number);
        }
      }
      if (entries.length > 0) await intake.retry(entries, NumberSet.of(numbers));
      retried += entries.length;
    }
    return { retried, left: left.sort((a, b) => a.number - b.number) };
  }

  async purgeDeadLetters(): ReturnType<WorkflowInspection['purgeDeadLetters']> {
    await this.run.until(() => true);
    if (!this.letters.stalled) await this.letters.sync();
    return { purged: await this.letters.purge() };
  }

  private get letters(): Outbox {
    return this.run.outlets.outboxes.get(DEAD_LETTERS) as Outbox;
  }

  private get shelf(): LetterShelf {
    return new LetterShelf(this.letters);
  }
}
