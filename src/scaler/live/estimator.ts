/** Turns the runtime's totals into a model. Rates flow down from the sources, so a bottleneck hides no demand. */
import type { TrialReport } from '../../runtime/public/changes.js';
import type { HotKey, Measurements, ServiceShape, TopKey, WorkflowShape } from '../../runtime/public/scaling.js';
import { hotKeyOf } from './hot-keys.js';
import type { Cost, Load, ServiceLoad, WorkflowLoad } from './load.js';
import { RateMeter, WorkMeter } from './meters.js';
import { expectedOf, type Figures } from './trial-figures.js';

/** A file with a backlog is offered at up to this multiple of the pace at which it is taken. */
const FILE_SPEED_UP = 4;
const STALL_MS = 1000;

interface SourceTrack {
  arrivals: RateMeter;
  work: WorkMeter;
  backlog: number;
  finite: boolean;
  recordBytes?: number;
}

interface ServiceTrack {
  codeRevision: number;
  work: WorkMeter;
  keys: number;
  topKey?: TopKey;
  hotKey?: HotKey;
  recordBytes?: number;
}

type Flow = Pick<Load, 'rate' | 'backlog'>;

export class Estimator {
  private readonly sources = new Map<string, SourceTrack>();
  private readonly services = new Map<string, ServiceTrack>();
  /** From the trials of the last change, by service. They stand in until a record has passed the new version. */
  private expected = new Map<string, Figures & { codeRevision: number }>();
  private at = 0;
  private processed = -1;
  private movingAt = 0;

  constructor(private readonly foundHot: (service: string, hotKey: HotKey) => void) {}

  hotKeyOf(service: string): HotKey | undefined {
    return this.services.get(service)?.hotKey;
  }

  /** Call it before `shape` runs, while the tracks are still those of the versions that it replaces. */
  expect(shape: WorkflowShape, trials: TrialReport[]): void {
    for (const { name, codeRevision } of shape.services) {
      const trial = trials.find(({ service }) => service === name);
      const figures = trial && expectedOf(trial, this.services.get(name)?.work);
      if (figures) this.expected.set(name, { ...figures, codeRevision });
    }
  }

  record(shape: WorkflowShape, { at, sources, services }: Measurements): void {
    this.follow(shape);
    this.at = at;
    let processed = 0;
    let backlog = 0;
    for (const [name, totals] of Object.entries(sources)) {
      const track = this.sources.get(name);
      if (!track) continue;
      track.arrivals.add(at, totals.arrived);
      track.work.add(at, totals);
      track.backlog = Math.max(0, totals.arrived - totals.in);
      track.finite = totals.finite;
      track.recordBytes = totals.recordBytes;
      processed += totals.in;
      backlog += track.backlog;
    }
    if (backlog === 0 || processed !== this.processed) this.movingAt = at;
    this.processed = processed;
    for (const [name, totals] of Object.entries(services)) {
      const track = this.services.get(name);
      if (!track) continue;
      track.work.add(at, totals);
      Object.assign(track, { keys: totals.keys, topKey: totals.topKey, recordBytes: totals.recordBytes });
    }
    for (const service of this.load(shape).services) {
      const track = this.services.get(service.name) as ServiceTrack;
      const hotKey = hotKeyOf(service, track.hotKey);
      if (hotKey && !track.hotKey) this.foundHot(service.name, hotKey);
      track.hotKey = hotKey;
    }
  }

  /** The shape may be one that does not run yet. */
  load(shape: WorkflowShape): WorkflowLoad {
    const outputs = new Map<string, Flow>();
    const decoding: Load = { rate: 0, throughput: 0, backlog: 0 };
    let decodingMs = 0;
    for (const [name, track] of this.sources) {
      const { work, backlog } = track;
      const rate = offeredRate(track);
      outputs.set(name, { rate: rate * work.selectivity, backlog: backlog * work.selectivity });
      decoding.rate += rate;
      decoding.throughput += work.throughput.perSecond;
      decoding.backlog += backlog;
      decodingMs += rate * (work.cost?.cpuMs ?? 0);
    }
    decoding.cost = { cpuMs: decoding.rate > 0 ? decodingMs / decoding.rate : 0, waitMs: 0 };

    const services = shape.services.map((service): ServiceLoad => {
      const track = this.services.get(service.name);
      const { keys = 0, recordBytes = 0, topKey, hotKey } = track ?? {};
      const { selectivity, cost: known } = this.figuresOf(service);
      const inputs = service.from.map((parent): Flow => {
        const { rate = 0, backlog = 0 } = outputs.get(parent) ?? {};
        const share = service.shares?.get(parent) ?? 1;
        return { rate: rate * share, backlog: backlog * share };
      });
      const rate = inputs.reduce((sum, input) => sum + input.rate, 0);
      const backlog = inputs.reduce((sum, input) => sum + input.backlog, 0);
      outputs.set(service.name, { rate: rate * selectivity, backlog: backlog * selectivity });
      const cost = known ?? this.costFromStall(service, backlog);
      const throughput = track?.work.throughput.perSecond ?? 0;
      return { ...service, rate, throughput, topKey, hotKey, backlog, cost, selectivity, keys, recordBytes };
    });
    const sources = shape.sources.map((name) => ({
      name,
      rate: outputs.get(name)?.rate ?? 0,
      recordBytes: this.sources.get(name)?.recordBytes ?? 0,
    }));
    return { at: this.at, maxWorkers: shape.maxWorkers, sources, decoding, services };
  }

  private figuresOf({ name, codeRevision }: ServiceShape): Figures {
    const [track, expected] = [this.services.get(name), this.expected.get(name)];
    if (track?.codeRevision === codeRevision && track.work.cost) return track.work;
    return expected?.codeRevision === codeRevision ? expected : { selectivity: 1 };
  }

  /** Very slow records report no cost until they finish, but together they have taken at least this long. */
  private costFromStall({ concurrency, keyed }: ServiceShape, backlog: number): Cost | undefined {
    const stalledMs = this.at - this.movingAt;
    if (concurrency === 0 || keyed || backlog < 1 || stalledMs < STALL_MS) return undefined;
    return { cpuMs: 0, waitMs: stalledMs / Math.max(backlog, concurrency) };
  }

  /** Keeps one track for each node, and starts afresh when a service's code changes. */
  private follow(shape: WorkflowShape): void {
    for (const name of this.sources.keys()) if (!shape.sources.includes(name)) this.sources.delete(name);
    for (const name of shape.sources) {
      if (this.sources.has(name)) continue;
      this.sources.set(name, { arrivals: new RateMeter(), work: new WorkMeter(), backlog: 0, finite: false });
    }
    const revisions = new Map(shape.services.map(({ name, codeRevision }) => [name, codeRevision]));
    for (const [name, track] of this.services) {
      if (revisions.get(name) !== track.codeRevision) this.services.delete(name);
    }
    for (const [name, codeRevision] of revisions) {
      if (!this.services.has(name)) this.services.set(name, { codeRevision, work: new WorkMeter(), keys: 0 });
    }
  }
}

function offeredRate({ finite, arrivals, work, backlog }: SourceTrack): number {
  if (!finite) return arrivals.perSecond;
  if (backlog === 0) return 0;
  // A short backlog means that reading is the limit, and more replicas would gain nothing.
  const taken = work.throughput.perSecond;
  return Math.max(taken, Math.min(taken, backlog) * FILE_SPEED_UP);
}
