import type { Codecs } from '../../formats/codec.js';
import { preciseNow } from '../../telemetry/tracing.js';
import type { Plan } from '../../workflow/plan.js';
import { type Edge, isPooled, type Topology, type TopologyNode, tableOf, topologyOf } from '../../workflow/topology.js';
import { Batch } from '../engine/batch.js';
import { type DecodedSource, Decoders, decodeEntries, eventTimesOf } from '../engine/decode.js';
import { MAIN_OUTPUT, type Outcome } from '../engine/outcome.js';
import { RETRIES, RetriedRecords } from '../engine/retry.js';
import type { NodeTimes } from '../time/node-time.js';
import { type EpochTimes, hasEarly } from '../time/senders.js';
import type { Assignment } from './assignment.js';
import type { EpochHeader, EpochReport, Installation, Links, ToPeer } from './exchange.js';
import { type Processor, Station } from './inbox.js';
import { Pools } from './pools.js';
import { decodeVisits, Probe, RecordSizes, timeVisits } from './probe.js';
import { type ModuleLookup, programOf } from './programs.js';
import { batchesByEdge, splitByKey } from './routing.js';
import { encodeForSink } from './sink-encoding.js';

interface OpenEpoch {
  header: EpochHeader;
  report: EpochReport;
  /** How many of its parts are still to finish. */
  parts: number;
  /** Until the main thread is told. */
  eventTimes: EpochTimes | undefined;
  /** Passes the decoded records on, once the clock has judged the early ones. */
  admit?: (refused: string[]) => void;
}

interface Decoded {
  sources: Map<number, DecodedSource>;
  retries: RetriedRecords | undefined;
}

/** One worker's part of the graph. It knows nothing of threads, so the test kit runs it too. */
export class Host {
  readonly shares: Pools;
  readonly probe = new Probe();
  private readonly sizes = new RecordSizes();
  private plan!: Plan;
  private assignment!: Assignment;
  private topology: Topology = new Map();
  private decoders!: Decoders;
  private stations = new Map<number, Station>();
  private readonly epochs = new Map<number, OpenEpoch>();

  constructor(
    private readonly worker: number,
    private readonly links: Links,
    private readonly codecs: Codecs,
    modules: ModuleLookup,
  ) {
    const saved = (epoch: number, node: TopologyNode, rows: Uint8Array): void => {
      this.reportOf(epoch).changes.push({ table: tableOf(this.plan, node), rows });
    };
    this.shares = new Pools({ worker, links, saved }, (plan, node) => programOf(plan, node, modules, codecs));
  }

  /** No epoch may be in flight here. */
  install({ plan, assignment, times, nextEpoch, state }: Installation): void {
    this.plan = plan;
    this.assignment = assignment;
    this.topology = topologyOf(plan);
    this.shares.install(plan, this.topology, assignment, state);
    this.probe.keepOnly(this.topology);
    this.decoders = new Decoders(plan, this.codecs);
    this.stations = new Map();
    for (const node of this.topology.values()) {
      if (!assignment.pools[node.id]?.partitions.includes(this.worker)) continue;
      const station = new Station({
        senders: node.inputs.reduce((sum, { from }) => sum + (assignment.pools[from]?.partitions.length ?? 1), 0),
        nextEpoch,
        time: times[node.id],
        processor: this.timed(node, isPooled(node) ? this.shares.of(node.id) : this.sinkProcessor(node)),
        finished: (epoch, outcome) => this.pass(epoch, node.id, outcome),
      });
      this.stations.set(node.id, station);
    }
  }

  /** Resizes stateless pools under the epochs in sequencer. */
  resize(assignment: Assignment): void {
    this.assignment = assignment;
    this.shares.resize(assignment);
  }

  begin(header: EpochHeader): void {
    const { epoch, entries } = header;
    header.entries = undefined;
    const report: EpochReport = { epoch, tallies: {}, keys: {}, outputs: {}, deadLetters: [], changes: [] };
    const open: OpenEpoch = { header, report, parts: this.stations.size + 1, eventTimes: undefined };
    this.epochs.set(epoch, open);
    for (const [id, station] of this.stations) station.begin(header, header.retried?.includes(id) ? 1 : 0);
    if (entries) this.takeEntries(open, entries);
    else this.closePart(epoch);
  }

  admit(epoch: number, refused: string[]): void {
    this.epochs.get(epoch)?.admit?.(refused);
  }

  tick(epoch: number, times: NodeTimes): void {
    for (const [id, station] of this.stations) station.tick(epoch, times[id]);
  }

  fromPeer(worker: number, message: ToPeer): void {
    if (message.type !== 'batch') {
      this.shares.fromPeer(worker, message);
      return;
    }
    this.stations.get(message.node)?.receive(message.epoch, message.batch ? Batch.unpack(message.batch) : new Batch());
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
    if (early || open.header.tick || this.assignment.workers.length > 1) this.tellEventTimes(open);
    if (!early) this.passDecoded(open, first);
    if (open.parts > 0) this.tellEventTimes(open);
  }

  private decode({ header, report }: OpenEpoch, entries: Uint8Array, refused?: Set<string>): Decoded {
    const began = header.traced ? preciseNow() : 0;
    const retries = header.retried && new RetriedRecords(this.topology);
    const sources = decodeEntries(entries, header.first, this.decoders, retries, refused);
    if (header.traced) report.visits = decodeVisits(header.traced, this.decoders.sources, sources, began);
    return { sources, retries };
  }

  private passDecoded(open: OpenEpoch, { sources, retries }: Decoded): void {
    const { epoch } = open.header;
    open.parts += sources.size;
    if (retries) this.passRetries(epoch, retries);
    for (const [id, { outcome }] of sources) this.pass(epoch, id, outcome);
    this.closePart(epoch);
  }

  private timed(node: TopologyNode, processor: Processor): Processor {
    return {
      process: (epoch, done) => {
        const { header, input } = epoch;
        if (!header.traced) return processor.process(epoch, done);
        const visits = timeVisits(header.traced, node, input);
        processor.process(epoch, (outcome) => {
          const report = this.reportOf(header.epoch);
          report.visits = [...(report.visits ?? []), ...visits(outcome)];
          done(outcome);
        });
      },
    };
  }

  private sinkProcessor({ id, name }: TopologyNode): Processor {
    const encoder = this.codecs.encoder(this.plan.spec.sinks[name]);
    return {
      process: ({ header, input }, done) => {
        this.note(header.epoch, id, MAIN_OUTPUT, input);
        const [outcome, records] = encodeForSink(name, encoder, input, this.plan.idTags);
        if (records.count > 0) this.reportOf(header.epoch).outputs[id] = records;
        done(outcome);
      },
    };
  }

  /** Reports a node's outcome, and passes its records on. */
  private pass(epoch: number, id: number, outcome: Outcome): void {
    const report = this.reportOf(epoch);
    const node = this.topology.get(id);
    report.tallies[id] = outcome.tally;
    if (node?.keyed) report.keys[id] = this.shares.of(id).runner.state.size;
    this.sample(report, id, outcome);
    for (const letter of outcome.letters) report.deadLetters.push(letter);
    for (const [output, batch] of outcome.outputs) this.note(epoch, id, output, batch);

    const local: [Station | undefined, Batch][] = [];
    for (const [edge, carried] of batchesByEdge(node?.outputs ?? [], outcome)) {
      const { partitions: stations } = this.assignment.pools[edge.to];
      for (const [index, batch] of this.split(edge, carried).entries()) {
        if (stations[index] === this.worker) local.push([this.stations.get(edge.to), batch]);
        else {
          const packed = batch.length > 0 ? batch.pack() : undefined;
          this.links.toPeer(stations[index], { type: 'batch', epoch, node: edge.to, batch: packed });
        }
      }
    }
    // Last, so that the other workers start while this one runs.
    for (const [station, batch] of local) station?.receive(epoch, batch);
    this.closePart(epoch);
  }

  private sample(report: EpochReport, node: number, { outputs }: Outcome): void {
    const bytes = this.sizes.sample(node, outputs.get(MAIN_OUTPUT));
    const keys = this.topology.get(node)?.keyed ? this.shares.of(node).runner.keySample.take() : undefined;
    if (bytes !== undefined || keys) report.samples = [...(report.samples ?? []), { node, bytes, keys }];
  }

  private split(edge: Edge, batch: Batch): Batch[] {
    const pool = this.assignment.pools[edge.to];
    if (pool.partitions.length === 1) return [batch.named(edge.input)];
    return splitByKey(batch, edge, this.shares.program(edge.to), pool);
  }

  /** Every station of a retried node gets one batch, if only an empty one. */
  private passRetries(epoch: number, { outcome, batches }: RetriedRecords): void {
    const report = this.reportOf(epoch);
    report.tallies[RETRIES] = outcome.tally;
    for (const letter of outcome.letters) report.deadLetters.push(letter);
    for (const [node, inputs] of batches) {
      const parts = [...inputs].map(([input, batch]) =>
        this.split({ from: RETRIES, to: node, output: '', input }, batch),
      );
      for (const [index, worker] of this.assignment.pools[node].partitions.entries()) {
        const batch = Batch.merge(parts.map((part) => part[index]));
        if (worker === this.worker) this.stations.get(node)?.receive(epoch, batch);
        else this.links.toPeer(worker, { type: 'batch', epoch, node, batch: batch.pack() });
      }
    }
  }

  private note(epoch: number, id: number, output: string, batch: Batch): void {
    const sighting = this.probe.note(id, output, batch, this.epochs.get(epoch)?.header.watched);
    if (!sighting) return;
    const report = this.reportOf(epoch);
    report.tapped = [...(report.tapped ?? []), sighting];
  }

  private reportOf(epoch: number): EpochReport {
    return (this.epochs.get(epoch) as OpenEpoch).report;
  }

  private tellEventTimes(open: OpenEpoch): void {
    const { header, eventTimes } = open;
    open.eventTimes = undefined;
    if (eventTimes) this.links.toMain({ type: 'decoded', epoch: header.epoch, eventTimes });
  }

  private closePart(epoch: number): void {
    const open = this.epochs.get(epoch);
    if (!open || --open.parts > 0) return;
    this.epochs.delete(epoch);
    this.links.toMain({ type: 'finished', report: open.report, eventTimes: open.eventTimes });
  }
}
