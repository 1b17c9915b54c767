/**
 * The executor runs a plan's nodes for one partition, an epoch at a time: it decodes entries, merges each node's
 * inputs, runs the node, and routes or encodes its output. It does no I/O, so one machine, a cluster, a fork and the
 * test kit all run this code, and give it different exchanges.
 */

import { messageOf } from '../../base/errors.js';
import type { Encoder } from '../../formats/codec.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import { type EncodedRecords, writeOutputRecord } from '../../storage/output-records.js';
import { preciseNow } from '../../telemetry/tracing.js';
import { type IdTag, type Plan, taggedId } from '../../workflow/plan.js';
import { type Edge, type Topology, type TopologyNode, tableOf, wayTo } from '../../workflow/topology.js';
import { Batch } from '../engine/batch.js';
import type { DeadLetter } from '../engine/dead-letter.js';
import {
  type DecodedSource,
  type Decoders,
  decodeEntries,
  ENCODED_INPUT,
  eventTimesOf,
  RETRIES,
  RetriedRecords,
} from '../engine/decode.js';
import { MAIN_OUTPUT, Outcome } from '../engine/outcome.js';
import type { Runner } from '../engine/runner.js';
import type { NodeTimes } from '../time/node-time.js';
import { type EpochTimes, hasEarly } from '../time/senders.js';
import { encodeForLog, LoggedRecords } from './branch-log.js';
import type { BatchMessage, EpochHeader, EpochReport, Exchange, ExecutorCalls } from './exchange.js';
import { Inbox, type ReadyEpoch } from './inbox.js';
import type { LocalPool } from './local-pool.js';
import { Narrowing } from './narrowing.js';
import { decodeVisits, type Probe, timeVisits } from './probe.js';
import type { Assignment } from './routing.js';
import { batchesByEdge, type Router } from './routing.js';

/** A plan as one thread runs it. Every executor of that plan on the thread shares it. */
export interface Dataflow {
  plan: Plan;
  topology: Topology;
  assignment: Assignment;
  router: Router;
  decoders: Decoders;
  /** By sink id. */
  encoders: Map<number, Encoder>;
  probe: Probe;
}

export interface ExecutorOptions {
  partition: number;
  /** The ids of the nodes that it runs, if not all. Their other inputs come as the header's `extraBatches`. */
  nodes?: number[];
  poolOf(node: TopologyNode): LocalPool;
  exchange: Exchange;
  nextEpoch: number;
  times: NodeTimes;
}

interface OpenEpoch {
  header: EpochHeader;
  report: EpochReport;
  /** How many of its parts are still to finish. */
  parts: number;
  /** Until the sequencer is told. */
  eventTimes: EpochTimes | undefined;
  /** Passes the decoded records on, once the clock has judged those from the future. */
  admit?: (refused: string[]) => void;
}

interface Decoded {
  sources: Map<number, DecodedSource>;
  retries: RetriedRecords | undefined;
}

export class Executor implements ExecutorCalls {
  private readonly inboxes = new Map<number, Inbox>();
  private readonly epochs = new Map<number, OpenEpoch>();
  private readonly narrowing: Narrowing;

  constructor(
    private readonly dataflow: Dataflow,
    private readonly options: ExecutorOptions,
  ) {
    const { topology, assignment } = dataflow;
    const { partition, nodes = [...topology.keys()], nextEpoch, times } = options;
    this.narrowing = new Narrowing(topology, (edge) => this.onlyRunnerOf(edge));
    for (const id of nodes) {
      const [node, pool] = [topology.get(id) as TopologyNode, assignment.pools[id]];
      if (!pool?.partitions.includes(partition)) continue;
      const edges = node.inputs.filter(({ from }) => nodes.includes(from));
      const senders = edges.flatMap(({ from }) => (!pool.chained && assignment.pools[from]?.partitions) || partition);
      const inbox = new Inbox({
        senders: senders.length,
        nextEpoch,
        time: times[id],
        run: (epoch, done) => this.run(node, epoch, done),
        finished: (epoch, outcome) => this.pass(epoch, id, outcome),
      });
      this.inboxes.set(id, inbox);
    }
  }

  begin(header: EpochHeader): void {
    const { epoch, entries, extraBatches } = header;
    header.entries = undefined;
    const report: EpochReport = { epoch, tallies: {}, keys: {}, outputs: {}, deadLetters: [], changes: [] };
    const open: OpenEpoch = { header, report, parts: this.inboxes.size + 1, eventTimes: undefined };
    this.epochs.set(epoch, open);
    const takers = extraBatches?.map((node) => wayTo(this.dataflow.topology, node));
    for (const [id, inbox] of this.inboxes) {
      inbox.begin(header, takers?.filter((node) => node === id).length ?? 0, header.times?.[id]);
    }
    if (entries && header.logged) this.takeLogged(open, entries);
    else if (entries) this.takeEntries(open, entries);
    else this.closePart(epoch);
  }

  admit(epoch: number, refused: string[]): void {
    this.epochs.get(epoch)?.admit?.(refused);
  }

  tick(epoch: number, times: NodeTimes): void {
    for (const [id, inbox] of this.inboxes) inbox.tick(epoch, times[id]);
  }

  /** Takes a batch from another executor. It may come before its epoch has begun here. */
  receive({ epoch, node, batch }: Omit<BatchMessage, 'type'>): void {
    this.inboxes.get(node)?.receive(epoch, batch ? Batch.unpack(batch) : new Batch());
  }

  private takeLogged(open: OpenEpoch, entries: Uint8Array): void {
    const { tallies, batches } = new LoggedRecords(entries);
    Object.assign(open.report.tallies, tallies);
    open.eventTimes = {};
    this.reportEventTimes(open);
    this.passExtra(open.header.epoch, batches);
    this.closePart(open.header.epoch);
  }

  private takeEntries(open: OpenEpoch, entries: Uint8Array): void {
    const first = this.decode(open, entries);
    open.eventTimes = eventTimesOf(first.sources);
    const early = hasEarly(open.eventTimes);
    if (early) {
      open.admit = (refused) =>
        this.passDecoded(open, refused.length > 0 ? this.decode(open, entries, new Set(refused)) : first);
    }
    // Unless something waits for them, the times go with the report, which spares the main thread a wake-up.
    if (early || open.header.tick || this.dataflow.assignment.workers.length > 1) this.reportEventTimes(open);
    if (!early) this.passDecoded(open, first);
    if (open.parts > 0) this.reportEventTimes(open);
  }

  private decode({ header, report }: OpenEpoch, entries: Uint8Array, refused?: Set<string>): Decoded {
    const { topology, decoders } = this.dataflow;
    const began = header.traced ? preciseNow() : 0;
    const retries = header.extraBatches && new RetriedRecords(topology);
    const sources = decodeEntries(entries, header.first, decoders, retries, refused, (id) =>
      this.narrowing.fieldsOf(id),
    );
    this.narrowing.note(sources);
    if (header.traced) report.visits = decodeVisits(header.traced, decoders.sources, sources, began);
    return { sources, retries };
  }

  private onlyRunnerOf({ to }: Edge): Runner | undefined {
    const [{ topology, assignment }, { partition, poolOf }] = [this.dataflow, this.options];
    const node = topology.get(to);
    const isHere = this.inboxes.has(to) && assignment.pools[to].replicas.every((worker) => worker === partition);
    return node?.kind === 'service' && isHere ? poolOf(node).runner : undefined;
  }

  private passDecoded(open: OpenEpoch, { sources, retries }: Decoded): void {
    const { epoch } = open.header;
    open.parts += sources.size;
    if (retries) this.passRetries(open, retries);
    for (const [id, { outcome }] of sources) this.pass(epoch, id, outcome);
    this.closePart(epoch);
  }

  private passRetries({ header, report }: OpenEpoch, { outcome, batches }: RetriedRecords): void {
    report.tallies[RETRIES] = outcome.tally;
    for (const letter of outcome.letters) report.deadLetters.push(letter);
    this.passExtra(header.epoch, batches);
  }

  /** Every partition of each of these nodes gets one batch, if only an empty one. */
  private passExtra(epoch: number, batches: Map<number, Batch[]>): void {
    const { router, assignment, topology } = this.dataflow;
    for (const [node, inputs] of batches) {
      const to = wayTo(topology, node) as number;
      const parts = inputs.map((batch) => router.split({ to, input: batch.input as string }, batch));
      for (const [at, partition] of assignment.pools[to].partitions.entries()) {
        const batch = Batch.merge(parts.map((part) => part[at]));
        this.sendAway(epoch, to, partition, batch)?.receive(epoch, batch);
      }
    }
  }

  private run(node: TopologyNode, epoch: ReadyEpoch, done: (outcome: Outcome) => void): void {
    const { header, input } = epoch;
    const { report } = this.epochs.get(header.epoch) as OpenEpoch;
    if (node.kind === 'log') {
      const outcome = new Outcome();
      // Even with no record, since its trailer leaves the trunk as output does.
      report.outputs[node.id] = encodeForLog(input);
      outcome.tally.out = input.length;
      done(outcome);
      return;
    }
    const visits = header.traced && timeVisits(header.traced, node, input);
    const finish = (outcome: Outcome): void => {
      if (visits) report.visits = [...(report.visits ?? []), ...visits(outcome)];
      done(outcome);
    };
    if (node.kind !== 'sink') {
      this.options.poolOf(node).process(epoch, finish);
      return;
    }
    const { encoders, plan, probe } = this.dataflow;
    probe.note(node.id, MAIN_OUTPUT, input, header.watched, report);
    const [outcome, records] = encodeForSink(node.name, encoders.get(node.id) as Encoder, input, plan.idTags);
    if (records.count > 0) report.outputs[node.id] = records;
    finish(outcome);
  }

  /** Reports a node's outcome, and passes its records on. */
  private pass(epoch: number, id: number, outcome: Outcome): void {
    const { plan, topology, assignment, router, probe } = this.dataflow;
    const { header, report } = this.epochs.get(epoch) as OpenEpoch;
    const node = topology.get(id);
    const runner = node?.keyed ? this.options.poolOf(node).runner : undefined;
    report.tallies[id] = outcome.tally;
    if (runner) report.keys[id] = runner.state.size;
    if (runner && runner.firstTimerMs < (report.firstTimerMs ?? Infinity)) {
      report.firstTimerMs = runner.firstTimerMs;
    }
    if (node && outcome.changes) report.changes.push({ table: tableOf(plan, node), rows: outcome.changes });
    if (outcome.changes && runner?.state.owesChanges) report.owesChanges = true;
    for (const letter of outcome.letters) report.deadLetters.push(letter);
    probe.sample(id, outcome, runner?.keySample.take(), report);
    for (const [output, batch] of outcome.outputs) probe.note(id, output, batch, header.watched, report);

    const local: [Inbox | undefined, Batch][] = [];
    for (const [edge, carried] of batchesByEdge(node?.outputs ?? [], outcome)) {
      const { partitions, chained } = assignment.pools[edge.to];
      if (chained) local.push([this.inboxes.get(edge.to), carried.named(edge.input)]);
      else {
        for (const [at, batch] of router.split(edge, carried).entries()) {
          local.push([this.sendAway(epoch, edge.to, partitions[at], batch), batch]);
        }
      }
    }
    // Last, so that the other partitions start while this one runs.
    for (const [inbox, batch] of local) inbox?.receive(epoch, batch);
    this.closePart(epoch);
  }

  /** Sends the batch through the exchange, unless its inbox is here. That inbox is then given instead. */
  private sendAway(epoch: number, node: number, partition: number, batch: Batch): Inbox | undefined {
    const inbox = partition === this.options.partition ? this.inboxes.get(node) : undefined;
    if (inbox) return inbox;
    const packed = batch.length > 0 ? batch.pack() : undefined;
    this.options.exchange.send(partition, { type: 'batch', epoch, node, batch: packed });
    return undefined;
  }

  private reportEventTimes(open: OpenEpoch): void {
    const { header, eventTimes } = open;
    open.eventTimes = undefined;
    if (eventTimes) this.options.exchange.report({ type: 'decoded', epoch: header.epoch, eventTimes });
  }

  private closePart(epoch: number): void {
    const open = this.epochs.get(epoch);
    if (!open || --open.parts > 0) return;
    this.epochs.delete(epoch);
    this.options.exchange.report({ type: 'finished', report: open.report, eventTimes: open.eventTimes });
  }
}

/** Turns an epoch's records into what the sink's outbox stores, so that the main thread only moves bytes. */
export function encodeForSink(
  name: string,
  encoder: Encoder,
  input: Batch,
  tags: IdTag[] | undefined,
): [Outcome, EncodedRecords] {
  const began = performance.now();
  const outcome = new Outcome();
  const out = new ByteWriter(input.length * 192);
  for (let row = 0; row < input.length; row++) {
    const record = input.values[row];
    const id = taggedId(input.id(row), tags ?? []);
    try {
      if (input.inputOf(row) === ENCODED_INPUT) {
        const { message } = record as Required<DeadLetter>;
        writeOutputRecord(out, id, message.topic, Buffer.from(message.payload, message.encoding));
      } else writeOutputRecord(out, id, encoder.route(record, input.time(row)), encoder.payload(record));
      outcome.tally.out++;
    } catch (error) {
      const origin = { id: input.id(row), node: name, time: input.time(row), input: input.inputOf(row) };
      outcome.reject({ ...origin, reason: 'encode', error: messageOf(error), record });
    }
  }
  outcome.tally.in = input.length;
  outcome.tally.cpuMs = performance.now() - began;
  return [outcome, { count: outcome.tally.out, bytes: out.bytes() }];
}
