/**
 * Turns the runtime's totals into the load of each service: its rate, its cost and any hot key. Rates flow down from
 * the sources, so a bottleneck hides no demand.
 */

import type { TrialReport, VersionFigures } from '../../runtime/public/changes.js';
import type { HotKey, Measurements, ServiceShape, TopKey, WorkflowShape } from '../../runtime/public/scaling.js';
import { type Cost, RateMeter, WorkMeter } from '../meters.js';
import type { Load, ServiceLoad, WorkflowLoad } from './load.js';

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

/** A trial runs cold code one record at a time, so a smaller difference between two versions says nothing. */
const NOISE_MS = 0.2;

interface Figures {
  cost?: Cost;
  selectivity: number;
}

/**
 * What a version will cost and emit live, judged by its trial. The running version was tried too, so the way its trial
 * differs from its live figures corrects the new one's.
 */
function expectedOf({ records, old, new: next }: TrialReport, live: Figures | undefined): Figures | undefined {
  if (records === 0) return undefined;
  const tried = costIn(next);
  if (!old || !live?.cost) return { cost: tried, selectivity: next.outputs / records };
  const before = costIn(old);
  return {
    cost: {
      cpuMs: corrected(live.cost.cpuMs, before.cpuMs, tried.cpuMs),
      waitMs: corrected(live.cost.waitMs, before.waitMs, tried.waitMs),
    },
    selectivity: old.outputs > 0 ? (live.selectivity * next.outputs) / old.outputs : next.outputs / records,
  };
}

function costIn({ microsecondsPerRecord, waitMsPerRecord = 0 }: VersionFigures): Cost {
  return { cpuMs: microsecondsPerRecord / 1000, waitMs: waitMsPerRecord };
}

function corrected(live: number, before: number, after: number): number {
  if (Math.abs(after - before) < NOISE_MS) return live;
  return after > before ? live + after - before : (live * after) / before;
}

const LEAST_SHARE = 0.25;
/** Replicas that the key alone would keep busy. It cools at less than it heats at, so that it is reported once. */
const HOT_ABOVE = 0.9;
const COOL_BELOW = 0.6;
/** Cheaper records would not be spread over replicas whatever their keys. */
const LEAST_MS = 0.05;
/** A share from a sample wanders, and the pool's limit should not wander with it. */
const SHARE_MOVED = 0.15;

/** Finds a key that is too much for the one replica that can ever hold it. */
function hotKeyOf({ topKey, rate, cost }: ServiceLoad, before: HotKey | undefined): HotKey | undefined {
  if (!topKey || !cost) return before;
  const ms = cost.cpuMs + cost.waitMs;
  const busy = (topKey.share * rate * ms) / 1000;
  if (!before) return ms >= LEAST_MS && topKey.share >= LEAST_SHARE && busy > HOT_ABOVE ? topKey : undefined;
  if (busy < COOL_BELOW || topKey.share < LEAST_SHARE / 2) return undefined;
  return topKey.key === before.key && Math.abs(topKey.share - before.share) < SHARE_MOVED ? before : topKey;
}

/** With this many, the other keys go as fast as the hot one lets them. */
export function replicasBeside({ share }: HotKey): number {
  return Math.ceil(1 / share);
}

export function describeHotKey(hot: HotKey): string {
  const part = `${Math.round(hot.share * 100)}% of the records`;
  return `The key ${JSON.stringify(hot.key)} has ${part} and fills the one replica that can hold it, so the pool stops at ${replicasBeside(hot)}.`;
}
