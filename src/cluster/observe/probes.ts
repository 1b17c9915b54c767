import { ContraflowError, messageOf } from '../../base/errors.js';
import type { ChangeHost } from '../../runtime/changes/change-host.js';
import { Batch, type PackedBatch } from '../../runtime/engine/batch.js';
import type { NodeOutput, TappedBatch } from '../../runtime/executor/exchange.js';
import type { Recording, StateCopy } from '../../runtime/executor/recorder.js';
import type { Watcher } from '../../runtime/observe/probes.js';
import { keyedService, stateFound } from '../../runtime/observe/probes.js';
import type { KeyState } from '../../runtime/public/handles.js';
import { NO_WATERMARK } from '../../runtime/time/node-time.js';
import type { Plan } from '../../workflow/plan.js';
import { topologyOf } from '../../workflow/topology.js';
import type { NodeContext } from '../context.js';
import type { Peers } from '../peers.js';

const PASSING_MS = 10_000;
const NO_NODE = -1;

type Probes = ChangeHost['probes'];

/** Reads from the workers of every node, without changing what they do. */
export class ClusterProbes implements Probes {
  private readonly watchers = new Map<Watcher, NodeOutput | undefined>();

  /** `announce` tells the other nodes what this one now watches. */
  constructor(
    private readonly context: NodeContext,
    private readonly peers: Peers,
    private readonly announce: () => void,
  ) {}

  get watching(): NodeOutput[] {
    const plan = this.watchers.size > 0 ? this.context.runningPlan() : undefined;
    const topology = plan && topologyOf(plan);
    for (const watcher of this.watchers.keys()) this.watchers.set(watcher, topology && watcher.outlet({ topology }));
    return [...this.watchers.values()].filter((outlet) => outlet !== undefined);
  }

  add(watcher: Watcher): () => void {
    this.watchers.set(watcher, undefined);
    this.announce();
    return () => void this.watchers.delete(watcher);
  }

  seen(tapped: TappedBatch[]): void {
    for (const { node, output, batch, emitted } of tapped) {
      for (const [watcher, outlet] of this.watchers) {
        if (outlet?.node !== node || outlet.output !== output) continue;
        try {
          const records = batch ? Batch.unpack(batch) : new Batch();
          watcher.listener(records, emitted - records.length);
        } catch (error) {
          this.context.log.warn({ problem: messageOf(error) }, 'A tap failed');
        }
      }
    }
  }

  watch(node: number, output: string, listener: (batch: PackedBatch, missed: number) => void): () => void {
    return this.add({ outlet: () => ({ node, output }), listener: (batch, missed) => listener(batch.pack(), missed) });
  }

  recent(node: number, output: string): Promise<PackedBatch[]> {
    return this.peers.ask({ call: 'recentOutput', args: [node, output] });
  }

  async copyState(table: number, keys: string[], others: number): Promise<StateCopy[]> {
    return (await this.peers.ask<StateCopy[]>({ call: 'copyRows', args: [table, keys, others] })).flat();
  }

  async recordings(table: number): Promise<Recording[]> {
    return (await this.peers.ask<Recording[]>({ call: 'taskRecordings', args: [table] })).flat();
  }

  async passed(): Promise<void> {
    const { progress, changed } = this.context;
    // A node that answers any question has heard what this one watches.
    await this.recent(NO_NODE, '');
    await progress.table.catchUp();
    // The sequencer may have decoded a round before that, and not yet committed it.
    const before = progress.sequencer?.epoch;
    await changed.until(() => progress.sequencer?.epoch !== before, PASSING_MS);
    const { tasks = [], epoch = 0 } = progress.sequencer ?? {};
    await changed.until(() => progress.through(tasks) >= epoch - 1, PASSING_MS);
  }

  watermark(node: number): number {
    const clock = this.context.progress.sequencer?.clock;
    return clock?.nodes[node] ?? clock?.sources[node]?.watermark ?? NO_WATERMARK;
  }

  async state(plan: Plan, service: string, key: string): Promise<KeyState> {
    const [states] = await this.peers.ask<KeyState['states']>({
      call: 'readState',
      args: [keyedService(plan, service), key],
    });
    if (!states) throw new ContraflowError('UNAVAILABLE', `the task that has the key "${key}" is moving; try again`);
    return stateFound({ service, key, states });
  }
}
