import { groupOf } from '../../base/key-groups.js';
import type { TopologyNode } from '../../workflow/topology.js';
import { Batch, timerMark } from '../engine/batch.js';
import type { KeyedState } from '../engine/keyed-state.js';
import { Outcome } from '../engine/outcome.js';
import { type Program, SOLE_KEY } from '../engine/program.js';
import type { Untracked } from '../engine/replica.js';
import { Runner } from '../engine/runner.js';
import { tracker } from '../engine/turn-tracker.js';
import { NO_TIME, type TableVersions } from '../time/node-time.js';
import type { Exchange, PoolMessage } from './exchange.js';
import type { ReadyEpoch } from './inbox.js';
import type { Recorder } from './recorder.js';
import { ownerOfGroup, type Pool } from './routing.js';
import { type Target, WorkQueue } from './work-queue.js';

export interface PoolContext {
  partition: number;
  exchange: Exchange;
}

/** The replicas of one service on one partition. It lasts as long as the service's code does, whatever else in the plan changes. */
export class LocalPool {
  readonly runner: Runner;
  private readonly queue: WorkQueue | undefined;
  private readonly awayChunks = new Map<number, (outcome: Outcome) => void>();
  private chunksSent = 0;
  private untracked: Untracked[] = [];
  private flushed = false;

  constructor(
    private readonly context: PoolContext,
    private node: TopologyNode,
    private pool: Pool,
    program: Program,
    state?: KeyedState,
    private readonly recorder?: Recorder,
  ) {
    this.runner = new Runner(program, (untracked) => this.onUntracked(untracked), state);
    this.runner.recorder = recorder;
    if (!node.keyed)
      this.queue = new WorkQueue(context.partition, this.runner.concurrency, (...chunk) => this.send(...chunk));
  }

  place(node: TopologyNode, pool: Pool): void {
    this.node = node;
    this.pool = pool;
    if (this.queue) {
      this.queue.resize(pool.replicas);
      return;
    }
    const { partition: worker } = this.context;
    const local = pool.replicas.flatMap((host, replica) => (host === worker ? [replica] : []));
    const owners = pool.groups?.map((replica) => local.indexOf(replica));
    this.runner.resize(local.length, owners);
    this.runner.leads = ownerOfGroup(pool, 0) === worker;
    this.runner.hasSoleKey = ownerOfGroup(pool, groupOf(SOLE_KEY)) === worker;
  }

  process({ header, input, time, nextTime }: ReadyEpoch, done: (outcome: Outcome) => void): void {
    const { watermark } = time;
    const { runner, node } = this;
    const finish = (outcome: Outcome): void => {
      if (node.keyed && header.checkpoint) {
        const withBroadcast = runner.leads || this.pool.separateStores === true;
        outcome.changes = tracker.storing(() => runner.state.takeChanges(withBroadcast, header.mostKeys));
      }
      if (nextTime?.horizon === Infinity && !this.flushed) {
        this.flushed = true;
        void this.flush().then(() => done(this.withUntracked(outcome, header.last, watermark)));
      } else done(this.withUntracked(outcome, header.last, watermark));
    };
    if (this.queue) {
      this.queue.submit(input, finish, time.tables);
      return;
    }
    // A flush comes after all that the last entry caused, even if that entry is no tick.
    const seq = header.last + (header.flush ? 0.5 : 0);
    const tick = nextTime && { seq, time: nextTime };
    if (input.length > 0) this.recorder?.prepare();
    runner.submit({ node, input, time, tick, exclusive: header.checkpoint, done: finish });
  }

  receive(worker: number, message: PoolMessage): void {
    if (message.type === 'untracked') this.onUntracked(message.untracked);
    else if (message.type === 'chunk-done') {
      const done = this.awayChunks.get(message.chunk);
      this.awayChunks.delete(message.chunk);
      done?.(Outcome.unpack(message.outcome));
    } else {
      const { chunk, node } = message;
      const reply = (outcome: Outcome): void =>
        this.context.exchange.send(worker, { type: 'chunk-done', chunk, node, outcome: outcome.pack() });
      if (message.type === 'flush') void this.runner.flush().then(() => reply(new Outcome()));
      else this.runChunk(message.replicas, Batch.unpack(message.batch), reply, message.tables);
    }
  }

  /** A stateless service finishes epochs in any order, and has replicas on workers that see no epochs at all. */
  private async flush(): Promise<void> {
    await this.queue?.idle();
    const { partition: here, exchange } = this.context;
    const others = this.queue ? [...new Set(this.pool.replicas)].filter((worker) => worker !== here) : [];
    const flushOn = (worker: number): Promise<Outcome> =>
      new Promise((done) => exchange.send(worker, { type: 'flush', chunk: this.expect(done), node: this.node.id }));
    await Promise.all([...others.map(flushOn), this.runner.flush()]);
  }

  /** Numbers a request to another worker. */
  private expect(done: (outcome: Outcome) => void): number {
    this.awayChunks.set(this.chunksSent, done);
    return this.chunksSent++;
  }

  private send(
    { worker, replicas }: Target,
    input: Batch,
    done: (outcome: Outcome) => void,
    tables?: TableVersions,
  ): void {
    if (worker === this.context.partition) {
      this.runChunk(replicas, input, done, tables);
      return;
    }
    const chunk = this.expect(done);
    const batch = input.pack();
    this.context.exchange.send(worker, { type: 'chunk', chunk, node: this.node.id, replicas, batch, tables });
  }

  private runChunk(replicas: number, input: Batch, done: (outcome: Outcome) => void, tables?: TableVersions): void {
    this.runner.resize(replicas);
    this.runner.submit({ node: this.node, input, time: tables ? { ...NO_TIME, tables } : NO_TIME, done });
  }

  onUntracked(untracked: Untracked): void {
    const { partition, exchange } = this.context;
    if (!this.pool.partitions.includes(partition)) {
      exchange.send(this.pool.partitions[0], { type: 'untracked', node: this.node.id, untracked });
    } else if (this.untracked.push(untracked) === 1) exchange.report({ type: 'untracked' });
  }

  /** Untracked values belong to no record, so they leave with whichever epoch ends next. */
  private withUntracked(outcome: Outcome, seq: number, watermark: number): Outcome {
    const { node, runner } = this;
    for (const [index, { value, problem, uncaught }] of this.untracked.entries()) {
      const time = Math.max(watermark, 0);
      if (problem === undefined) {
        const path = [seq, timerMark(node), Number.MAX_SAFE_INTEGER, this.context.partition, index];
        path.reduce((batch, element) => batch.step(element), outcome.output()).push(value, time);
        outcome.tally.out++;
      } else {
        const id = `${seq}-${node.id}s${this.context.partition}.${index}`;
        const { version } = runner.program;
        outcome.reject({
          id,
          node: node.name,
          version,
          reason: uncaught ? 'uncaught' : 'untracked',
          error: problem,
          place: uncaught?.place,
          time,
          record: value,
        });
      }
    }
    this.untracked = [];
    return outcome;
  }
}
