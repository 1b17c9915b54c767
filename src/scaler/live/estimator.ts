/** Turns the runtime's totals into a model. Rates flow down from the sources, so a bottleneck hides no demand. */
import type { Measurements, ServiceShape, WorkflowShape } from '../../runtime/scaling.js';
import type { Cost, Load, ServiceLoad, WorkflowLoad } from './load.js';
import { RateMeter, WorkMeter } from './meters.js';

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
  recordBytes?: number;
}

type Flow = Pick<Load, 'rate' | 'backlog'>;

export class Estimator {
  private readonly sources = new Map<string, SourceTrack>();
  private readonly services = new Map<string, ServiceTrack>();
  private at = 0;
  private processed = -1;
  private movingAt = 0;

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
      track.keys = totals.keys;
      track.recordBytes = totals.recordBytes;
    }
  }

  model(shape: WorkflowShape): WorkflowLoad {
    this.follow(shape);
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
      const { work, keys, recordBytes = 0 } = this.services.get(service.name) as ServiceTrack;
      const inputs = service.from.map((parent): Flow => {
        const { rate = 0, backlog = 0 } = outputs.get(parent) ?? {};
        const share = service.shares?.get(parent) ?? 1;
        return { rate: rate * share, backlog: backlog * share };
      });
      const rate = inputs.reduce((sum, input) => sum + input.rate, 0);
      const backlog = inputs.reduce((sum, input) => sum + input.backlog, 0);
      const { selectivity } = work;
      outputs.set(service.name, { rate: rate * selectivity, backlog: backlog * selectivity });
      const cost = work.cost ?? this.costFromStall(service, backlog);
      return { ...service, rate, throughput: work.throughput.perSecond, backlog, cost, selectivity, keys, recordBytes };
    });
    const sources = [...this.sources].map(([name, { recordBytes = 0 }]) => ({
      name,
      rate: outputs.get(name)?.rate ?? 0,
      recordBytes,
    }));
    return { at: this.at, maxWorkers: shape.maxWorkers, sources, decoding, services };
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
