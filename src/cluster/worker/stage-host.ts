import { ContraflowError } from '../../base/errors.js';
import { groupOf } from '../../base/key-groups.js';
import type { Codecs } from '../../formats/codec.js';
import { Batch } from '../../runtime/engine/batch.js';
import { Decoders, decodeEntries, eventTimesOf } from '../../runtime/engine/decode.js';
import { MAIN_OUTPUT, type Outcome } from '../../runtime/engine/outcome.js';
import { RETRIES, RetriedRecords } from '../../runtime/engine/retry.js';
import { tracker } from '../../runtime/engine/turn-tracker.js';
import type { LocalPool } from '../../runtime/executor/local-pool.js';
import type { Pools } from '../../runtime/executor/pools.js';
import { decodeVisits, Probe, RecordSizes, timeVisits } from '../../runtime/executor/probe.js';
import type { Recorder } from '../../runtime/executor/recorder.js';
import { copyState, readKey } from '../../runtime/executor/recorder.js';
import { batchesByEdge } from '../../runtime/executor/routing.js';
import { encodeForSink } from '../../runtime/executor/sink-encoding.js';
import type { ModuleCache } from '../../runtime/modules/module-cache.js';
import { hasEarly } from '../../runtime/time/senders.js';
import type { Extension } from '../../runtime/workers/thread.js';
import { preciseNow } from '../../telemetry/tracing.js';
import { bundlesOf, type Plan } from '../../workflow/plan.js';
import { type Topology, type TopologyNode, topologyOf } from '../../workflow/topology.js';
import { type Marker, markedTime } from '../formats.js';
import { cutIntoStages, type Stage, type Stages } from '../stages.js';
import { Harvest } from './harvest.js';
import type { DecodeResult, DecodeWork, StageCalls, StageResult, StageWork } from './protocol.js';
import { keyedPool, partitionOfGroup, Router } from './router.js';
import { installShares, newShares, statelessPool } from './task-shares.js';

interface Running {
  plan: Plan;
  topology: Topology;
  stages: Stages;
  partitions: number;
  router: Router;
  decoders: Decoders;
}

/**
 * One worker's part of a node's tasks. Each task has its own keyed pools. They share the stateless ones, so that a
 * node's slots serve whichever task has work. One plan is enough: the cluster drains before it takes the next.
 */
export function stageHost(modules: ModuleCache, codecs: Codecs): Extension<StageCalls> {
  const sharesFor = (partition: number): Pools => newShares(partition, (hash) => modules.get(hash), codecs);
  const stateless = sharesFor(0);
  const tasks = new Map<string, { shares: Pools; zone: string; partition: number }>();
  const probe = new Probe();
  const sizes = new RecordSizes();
  let running: Running;

  function decode({ epochs, watched }: DecodeWork): DecodeResult {
    const harvest = new Harvest(running.router, probe, watched, sizes);
    const all = epochs.map(({ epoch, first, entries, traced = [], refused }) => {
      const began = preciseNow();
      const retries = new RetriedRecords(running.topology);
      const decoded = decodeEntries(entries, first, running.decoders, retries, new Set(refused));
      return { epoch, decoded, retries, visits: decodeVisits(traced, running.decoders.sources, decoded, began) };
    });
    const eventTimes = all.map(({ decoded }) => eventTimesOf(decoded));
    if (eventTimes.some((times, at) => hasEarly(times) && !epochs[at].refused)) return { ...harvest.yield, eventTimes };
    for (const { epoch, decoded, retries, visits } of all) {
      harvest.yield.visits.push(...visits);
      for (const [id, { outcome }] of decoded) {
        harvest.add(id, outcome);
        const edges = running.topology.get(id)?.outputs ?? [];
        for (const [edge, batch] of batchesByEdge(edges, outcome)) harvest.send(epoch, edge, batch);
      }
      harvest.add(RETRIES, retries.outcome);
      for (const [to, inputs] of retries.batches) {
        for (const [input, batch] of inputs) harvest.send(epoch, { to, input }, batch);
      }
    }
    return { ...harvest.yield, eventTimes };
  }

  async function runStage({ holder, revision, stage: id, replicas, watched, epochs }: StageWork): Promise<StageResult> {
    const { plan, stages, partitions, router } = running;
    const task = tasks.get(holder);
    if (!task || plan.revision !== revision) throw new ContraflowError('UNAVAILABLE', 'the task has moved on');
    const { members } = stages.get(id) as Stage;
    const [head] = members;
    const harvest = new Harvest(router, probe, watched, sizes);
    const shareOf = (node: TopologyNode): LocalPool => (node.keyed ? task.shares : stateless).of(node.id);
    if (head.kind !== 'sink')
      shareOf(head).place(head, head.keyed ? keyedPool(partitions, replicas) : statelessPool(replicas));

    const runEpoch = async ({ marker, batches }: StageWork['epochs'][number]): Promise<void> => {
      const inputs = new Map(members.map((node): [number, Batch[]] => [node.id, []]));
      for (const { node, batch } of batches) inputs.get(node)?.push(Batch.unpack(batch));
      for (const node of members) {
        const input = Batch.merge(inputs.get(node.id) as Batch[]);
        const visits = marker.traced && timeVisits(marker.traced, node, input);
        const outcome =
          node.kind === 'sink' ? encode(node, input, harvest) : await run(shareOf(node), node, input, marker);
        if (visits) harvest.yield.visits.push(...visits(outcome));
        harvest.add(node.id, outcome);
        for (const [edge, batch] of batchesByEdge(node.outputs, outcome)) {
          const chained = inputs.get(edge.to);
          if (chained) chained.push(batch.named(edge.input));
          else harvest.send(marker.epoch, edge, batch);
        }
      }
    };
    await Promise.all(epochs.map(runEpoch));
    if (!head.keyed) return harvest.yield;
    const { state } = shareOf(head).runner;
    return { ...harvest.yield, changes: tracker.storing(() => state.takeChanges(true)), keys: state.size };
  }

  function encode({ id, name }: TopologyNode, input: Batch, harvest: Harvest): Outcome {
    harvest.note(id, MAIN_OUTPUT, input);
    const { spec, idTags } = running.plan;
    const [outcome, { count, bytes }] = encodeForSink(name, codecs.encoder(spec.sinks[name]), input, idTags);
    if (count > 0) harvest.yield.records.push({ count, bytes: new Uint8Array(bytes) });
    return outcome;
  }

  const recordersOf = (table: number): Recorder[] =>
    [...tasks.values()].flatMap(({ shares }) => shares.recorder(table) ?? []);

  const calls: StageCalls = {
    takePlan(plan, partitions, bundles) {
      if (running && running.plan.revision >= plan.revision) return;
      modules.add(bundles);
      const topology = topologyOf(plan);
      const stages = cutIntoStages(plan, partitions);
      const router = new Router(stages, partitions, (node) => stateless.program(node));
      running = { plan, topology, stages, partitions, router, decoders: new Decoders(plan, codecs) };
      installShares(stateless, plan, topology, (node) => (node.keyed ? undefined : statelessPool(1)));
      modules.keepOnly(bundlesOf(plan));
      probe.keepOnly(topology);
    },
    takeTask(holder, zone, partition, state) {
      const { plan, topology, stages, partitions } = running;
      const shares = tasks.get(holder)?.shares ?? sharesFor(partition);
      tasks.set(holder, { shares, zone, partition });
      const pool = keyedPool(partitions, 1);
      installShares(
        shares,
        plan,
        topology,
        ({ id, keyed }) => (keyed && stages.get(id)?.zone === zone ? pool : undefined),
        state,
      );
    },
    dropTask(holder) {
      const task = tasks.get(holder);
      if (task) installShares(task.shares, running.plan, new Map(), () => undefined);
      tasks.delete(holder);
    },
    decode,
    runStage,
    recentOutput: (node, output) => probe.recent(node, output),
    copyRows: (table, keys, others) => recordersOf(table).map((recorder) => copyState(recorder, keys, others)),
    taskRecordings: (table) => recordersOf(table).flatMap((recorder) => recorder.recordings()),
    readState(node, key) {
      const { zone, table } = running?.stages.get(node) ?? {};
      const partition = partitionOfGroup(groupOf(key), running?.partitions);
      const owner = [...tasks.values()].find((task) => task.zone === zone && task.partition === partition);
      const state = owner?.shares.table(table as number);
      return state && readKey(state, stateless.program(node), key);
    },
  };
  const everyShares = (): Pools[] => [...[...tasks.values()].map(({ shares }) => shares), stateless];
  return { calls, blame: (error, node) => everyShares().some((shares) => shares.blame(error, node)) };
}

function run(share: LocalPool, { id }: TopologyNode, input: Batch, marker: Marker): Promise<Outcome> {
  const { epoch, first, last, flush, watermarks, nextWatermarks } = marker;
  const header = { epoch, first, last, flush, tick: nextWatermarks !== undefined, checkpoint: false };
  const nextTime = nextWatermarks && markedTime(nextWatermarks, id);
  return new Promise((done) => share.process({ header, input, time: markedTime(watermarks, id), nextTime }, done));
}
