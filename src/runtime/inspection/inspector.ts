import { ContraflowError } from '../../errors.js';
import type { Outbox } from '../../storage/contracts.js';
import { type Topology, type TopologyNode, topologyOf } from '../../workflow/topology.js';
import { workerOfGroup } from '../assignment.js';
import type { Setup } from '../coordinator/crew.js';
import { DEAD_LETTERS } from '../coordinator/epoch-store.js';
import { groupOf } from '../engine/key-groups.js';
import { MAIN_OUTPUT } from '../engine/outcome.js';
import type { DeadLetterFilter, KeyState, TappedRecord, WorkflowInspection } from '../inspection-types.js';
import { named } from '../named.js';
import { NumberSet } from '../number-set.js';
import type { WorkflowRun } from '../workflow-run.js';
import { LetterShelf } from './letter-shelf.js';
import { type RetryEntry, retryEntryOf } from './retry-entry.js';

/** Readers of a source see the output of its last step. */
function nodesByName(topology: Topology): Record<string, TopologyNode> {
  return Object.fromEntries([...topology.values()].map((node) => [node.name, node]));
}

export class Inspector implements WorkflowInspection {
  constructor(private readonly run: WorkflowRun) {}

  tap(target: string, listener: (records: TappedRecord[], missed: number) => void): () => void {
    const [name, ...rest] = target.split('.');
    const output = rest.join('.');
    const { sideOutputs, kind } = named('node', name, nodesByName(topologyOf(this.run.plans.latest)));
    if (output !== MAIN_OUTPUT && !sideOutputs.includes(output)) {
      const hint =
        kind === 'service'
          ? `What it diverts there is among the dead letters, with the reason "${output}".`
          : 'Only services have side outputs.';
      throw new ContraflowError('NOT_FOUND', { message: `nothing reads ${target}`, hint });
    }
    return this.run.probes.watchers.add({
      outlet({ topology }) {
        const node = [...topology.values()].findLast((candidate) => candidate.name === name);
        return node && { node: node.id, output };
      },
      listener(batch, missed) {
        const records = batch.values.map((value, row) => ({ id: batch.id(row), time: batch.time(row), value }));
        listener(records, missed);
      },
    });
  }

  async state(service: string, key: string): Promise<KeyState> {
    const { run } = this;
    // During a change, the key may be on its way to another worker.
    do await run.until(() => !run.coordinator.busy);
    while (run.coordinator.busy);
    const { crew, setup } = run.coordinator;
    const { plan, assignment } = setup as Setup;
    if (!named('service', service, plan.deployments).keyed) {
      throw new ContraflowError('BAD_REQUEST', `the service "${service}" has no key, so it keeps no state`);
    }
    const id = plan.ids[service];
    const states = await crew.thread(workerOfGroup(assignment.pools[id], groupOf(key))).call('readKey', [id, key]);
    if (Object.keys(states).length === 0) {
      throw new ContraflowError('NOT_FOUND', `the service "${service}" keeps no state for the key "${key}"`);
    }
    return { service, key, states };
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
