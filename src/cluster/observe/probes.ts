/** Reaches the workers of every node, through the messages that nodes send each other. */

import { ContraflowError } from '../../base/errors.js';
import type { NodeOutput } from '../../runtime/executor/exchange.js';
import { Probes, type Question, type Watcher } from '../../runtime/observe/probes.js';
import type { KeyState } from '../../runtime/public/handles.js';
import type { ClockState } from '../../runtime/time/clock.js';
import type { Plan } from '../../workflow/plan.js';
import { topologyOf } from '../../workflow/topology.js';
import type { NodeContext } from '../context.js';
import type { Peers } from '../peers.js';

const PASSING_MS = 10_000;
const NO_NODE = -1;

export class ClusterProbes extends Probes {
  /** `announce` tells the other nodes what this one watches. */
  constructor(
    private readonly context: NodeContext,
    private readonly peers: Peers,
    private readonly node: { plan(): Plan; announce(): void },
  ) {
    super(context.log);
  }

  get watching(): NodeOutput[] {
    const plan = this.watchers.size > 0 ? this.context.runningPlan() : undefined;
    return (plan && this.watched({ topology: topologyOf(plan) })) ?? [];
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

  protected ask<T>(question: Question): Promise<T[]> {
    return this.peers.ask(question);
  }

  protected async readKey(service: string, key: string): Promise<KeyState['states']> {
    const id = this.keyedService(this.node.plan(), service);
    const [states] = await this.ask<KeyState['states']>({ call: 'readKey', args: [id, key] });
    if (!states) throw new ContraflowError('UNAVAILABLE', `the task that has the key "${key}" is moving; try again`);
    return states;
  }

  protected clock(): ClockState | undefined {
    return this.context.progress.sequencer?.clock;
  }

  protected override add(watcher: Watcher): () => void {
    const stop = super.add(watcher);
    this.node.announce();
    return stop;
  }
}
