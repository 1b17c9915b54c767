/**
 * A cluster's part of a worker thread. It gives the sequencer and each stage of a task an executor, whose batches for
 * other stages go back to the main thread, and from there to Kafka.
 */

import { ContraflowError } from '../../base/errors.js';
import {
  type Bundle,
  type EpochEvent,
  type EpochHeader,
  type EpochReport,
  type Exchange,
  Executor,
  type LocalPool,
  type NodeOutput,
  type PeerMessage,
  type Pool,
  type Pools,
  type TableRows,
  tracker,
  type Worker,
} from '../../runtime/index.js';
import type { Plan } from '../../workflow/plan.js';
import { isOutlet, type TopologyNode, topologyOf } from '../../workflow/topology.js';
import { type Addressed, type Marker, markedTimes } from '../formats.js';
import { assignmentOf, cutIntoStages, keyedPool, type Stage, type Stages } from '../stages.js';

/** An epoch's report, with the batches that are for other stages. */
export interface StageReport extends EpochReport {
  batches: (Addressed & { partition: number })[];
  /** All rows of the stage's state, if the epoch's marker asks to keep them. */
  kept?: Uint8Array;
}

export interface StageWork {
  /** Names one attempt at a task, so that a new one finds nothing of the last. */
  holder: string;
  revision: number;
  stage: number;
  replicas: number;
  watched: NodeOutput[];
  epochs: { marker: Marker; batches: Addressed[] }[];
}

/** Holds an epoch's batches until it is complete, since they are committed in one transaction with its report. */
class KafkaExchange implements Exchange {
  private readonly batches = new Map<number, StageReport['batches']>();

  constructor(private readonly listener: (event: EpochEvent) => void) {}

  /** An empty batch is left out: a parcel's `done` says that there are no more. */
  send(partition: number, message: PeerMessage): void {
    if (message.type !== 'batch' || !message.batch) return;
    const { epoch, node, batch } = message;
    const batches = this.batches.get(epoch) ?? [];
    batches.push({ epoch, node, batch, partition });
    this.batches.set(epoch, batches);
  }

  report(event: EpochEvent): void {
    if (event.type === 'finished') {
      (event.report as StageReport).batches = this.batches.get(event.report.epoch) ?? [];
      this.batches.delete(event.report.epoch);
    }
    this.listener(event);
  }
}

/**
 * Each task has its own keyed pools. They share the worker's stateless ones, so that a node's slots serve whichever
 * task has work. A worker serves one part, and one plan is enough, as a part drains before it takes the next.
 */
export class StageRunner {
  private readonly tasks = new Map<string, { pools: Pools; partition: number }>();
  private stages: Stages = new Map();
  private partitions = 0;

  constructor(
    private readonly worker: Worker,
    private readonly toSequencer: (event: EpochEvent) => void,
  ) {}

  /** It does nothing if the thread has this plan or a later one. */
  takeClusterPlan(plan: Plan, part: number, partitions: number, bundles: Record<string, Bundle>): void {
    const { worker } = this;
    if (worker.dataflow?.plan.revision >= plan.revision) return;
    this.stages = cutIntoStages(plan, partitions, part);
    this.partitions = partitions;
    const stateless = [...topologyOf(plan, part).values()].filter(({ keyed }) => !keyed);
    const pools = Object.fromEntries(stateless.map(({ id }) => [id, statelessPool(1)]));
    worker.addBundles(bundles);
    worker.takePlan({ plan, part, assignment: assignmentOf(this.stages) }, pools);
  }

  /** From here on, the worker's own executor decodes the sequencer's epochs, and runs no node. */
  startDecoding(): void {
    const { worker } = this;
    const exchange = new KafkaExchange(this.toSequencer);
    const poolOf = ({ id }: TopologyNode): LocalPool => worker.pools.of(id);
    worker.executor = new Executor(worker.dataflow, {
      partition: 0,
      nodes: [],
      poolOf,
      exchange,
      nextEpoch: 0,
      times: {},
    });
  }

  /** Moves a task to the thread's plan. Tables that it holds and that the plan keeps in its zone stay. */
  takeTask(holder: string, zone: string, partition: number, state: TableRows[]): void {
    const { plan, topology, assignment } = this.worker.dataflow;
    const pools = this.tasks.get(holder)?.pools ?? this.worker.openPools(partition);
    this.tasks.set(holder, { pools, partition });
    const keyed = [...this.stages.values()].filter((stage) => stage.zone === zone && stage.table !== undefined);
    pools.install(plan, topology, Object.fromEntries(keyed.map(({ id }) => [id, assignment.pools[id]])), state);
  }

  dropTask(holder: string): void {
    const task = this.tasks.get(holder);
    if (task) this.worker.closePools(task.pools);
    this.tasks.delete(holder);
  }

  /** The last report of a keyed stage has the rows that all the epochs changed. */
  runStage({ holder, revision, stage, replicas, watched, epochs }: StageWork): Promise<StageReport[]> {
    const { dataflow, pools: stateless } = this.worker;
    const task = this.tasks.get(holder);
    if (!task || dataflow.plan.revision !== revision) throw new ContraflowError('UNAVAILABLE', 'the task has moved on');
    const { members } = this.stages.get(stage) as Stage;
    const [head] = members;
    const poolOf = ({ id, keyed }: TopologyNode): LocalPool => (keyed ? task.pools : stateless).of(id);
    if (!isOutlet(head))
      poolOf(head).place(head, head.keyed ? keyedPool(this.partitions, replicas) : statelessPool(replicas));

    return new Promise((resolve) => {
      const reports: StageReport[] = [];
      const exchange = new KafkaExchange((event) => {
        if (event.type !== 'finished' || reports.push(event.report as StageReport) < epochs.length) return;
        const state = head.keyed && epochs.at(-1)?.marker.keep !== undefined ? poolOf(head).runner.state : undefined;
        if (state) (event.report as StageReport).kept = tracker.storing(() => state.copy([...state.keys()]));
        resolve(reports);
      });
      const { epoch: nextEpoch, watermarks } = epochs[0].marker;
      const nodes = members.map(({ id }) => id);
      const executor = new Executor(dataflow, {
        partition: task.partition,
        nodes,
        poolOf,
        exchange,
        nextEpoch,
        times: markedTimes(watermarks),
      });
      for (const [at, { marker, batches }] of epochs.entries()) {
        for (const batch of batches) executor.receive(batch);
        const extraBatches = batches.map(({ node }) => node);
        executor.begin({ ...headerOf(marker), checkpoint: at === epochs.length - 1, watched, extraBatches });
        if (marker.nextWatermarks) executor.tick(marker.epoch, markedTimes(marker.nextWatermarks));
      }
    });
  }
}

function headerOf({
  epoch,
  first,
  last,
  flush,
  traced,
  watermarks,
  nextWatermarks,
}: Marker): Omit<EpochHeader, 'checkpoint'> {
  return { epoch, first, last, flush, traced, tick: nextWatermarks !== undefined, times: markedTimes(watermarks) };
}

function statelessPool(replicas: number): Pool {
  return { replicas: new Array(replicas).fill(0), partitions: [0] };
}
