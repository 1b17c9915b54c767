/**
 * Turns the runtime's totals into the load of each service, and that load into the model that a scheduler is given.
 * Rates flow down from the sources, so a bottleneck hides no demand. The load keeps computing apart from waiting, which
 * placement needs and a scheduler does not.
 */

import { KEY_GROUPS } from '../../base/key-groups.js';
import { figure } from '../../base/quantities.js';
import type { DecisionInput, TrialReport, VersionFigures } from '../../runtime/public/changes.js';
import type {
  HotKey,
  Measurements,
  Notice,
  ServiceShape,
  TopKey,
  WorkflowShape,
} from '../../runtime/public/scaling.js';
import type { Model, ServiceModel, Site } from '../../workflow/scheduler-contract.js';
import type { ObjectiveSpec, ReplicaRange, SchedulingSpec } from '../../workflow/spec.js';
import { clamp, replicaSite, sumOf } from '../capacity.js';
import { type Cost, RateMeter, WorkMeter } from '../meters.js';

interface Load {
  /** Records a second that would reach it if nothing upstream held them back. */
  rate: number;
  /** Records a second that it does take. */
  throughput: number;
  /** Records on their way to it, those in flight included. */
  backlog: number;
  /** Left out until a record has passed this version of the code. */
  cost?: Cost;
}

export interface ServiceLoad extends ServiceShape, ReplicaRange, Load {
  /** Records out for each record in. */
  selectivity: number;
  keys: number;
  hotKey?: HotKey;
  /** From the search for a limit outside: the most replicas that it may keep, and that it may grow to. */
  ceiling?: number;
  growthStop?: number;
  /** The size of a record of its output. */
  recordBytes: number;
}

export interface WorkflowLoad {
  /** Milliseconds on any clock that only rises. */
  at: number;
  /** `rate` is of the records that each gives after decoding. */
  sources: { name: string; rate: number; recordBytes: number }[];
  /** Of all sources together. */
  decoding: Load;
  /** In topological order. */
  services: ServiceLoad[];
}

/** A file with a backlog is offered at up to this multiple of the pace at which it is taken. */
const FILE_SPEED_UP = 4;
const STALL_MS = 1000;

interface SourceTrack {
  arrivals: RateMeter;
  work: WorkMeter;
  rate: number;
  backlog: number;
  recordBytes?: number;
}

interface ServiceTrack {
  codeRevision: number;
  work: WorkMeter;
  keys?: number;
  hotKey?: HotKey;
  recordBytes?: number;
  /** While records wait for it in a log: how many, and how many it had taken when it last moved. */
  logged?: { records: number; taken: number; movingAt: number };
}

type Figures = Pick<ServiceLoad, 'cost' | 'selectivity'>;

export class Estimator {
  private sources = new Map<string, SourceTrack>();
  private services = new Map<string, ServiceTrack>();
  /** From the trials of the last change, by service. They stand in until a record has passed the new version. */
  private readonly expected = new Map<string, Figures & { codeRevision: number }>();
  private at = 0;
  private processed = -1;
  private movingAt = 0;

  constructor(private readonly notify?: (notice: Notice) => void) {}

  /** Call it before `shape` runs, while the tracks are still those of the versions that it replaces. */
  expect(shape: WorkflowShape, trials: TrialReport[]): void {
    for (const { name, codeRevision } of shape.services) {
      const trial = trials.find(({ service }) => service === name);
      const figures = trial && expectedOf(trial, this.services.get(name)?.work);
      if (figures) this.expected.set(name, { ...figures, codeRevision });
    }
  }

  record(shape: WorkflowShape, { at, sources, services }: Measurements): WorkflowLoad {
    this.follow(shape);
    this.at = at;
    let processed = 0;
    for (const [name, totals] of Object.entries(sources)) {
      const track = this.sources.get(name);
      if (!track) continue;
      track.arrivals.add(at, totals.arrived);
      track.work.add(at, totals);
      track.backlog = Math.max(0, totals.arrived - totals.in);
      track.rate = totals.finite ? fileRate(track) : track.arrivals.perSecond;
      track.recordBytes = totals.recordBytes;
      processed += totals.in;
    }
    if (processed !== this.processed || [...this.sources.values()].every((it) => it.backlog === 0)) this.movingAt = at;
    this.processed = processed;
    for (const [name, totals] of Object.entries(services)) {
      const track = this.services.get(name);
      if (!track) continue;
      track.work.add(at, totals);
      track.keys = totals.keys;
      const movingAt = track.logged?.taken === totals.in ? track.logged.movingAt : at;
      track.logged = totals.logged ? { records: totals.logged, taken: totals.in, movingAt } : undefined;
      track.recordBytes = totals.recordBytes;
    }
    const load = this.load(shape);
    for (const service of load.services) {
      const hotKey = hotKeyOf(service, services[service.name]?.topKey);
      if (hotKey && !service.hotKey) this.notify?.(hotKeyNotice(service.name, hotKey));
      service.hotKey = hotKey;
      (this.services.get(service.name) as ServiceTrack).hotKey = hotKey;
    }
    return load;
  }

  /** The shape may be one that does not run yet. */
  load(shape: WorkflowShape): WorkflowLoad {
    const outputs = new Map<string, Pick<Load, 'rate' | 'backlog'>>();
    for (const [name, { rate, backlog, work }] of this.sources) {
      outputs.set(name, { rate: rate * work.selectivity, backlog: backlog * work.selectivity });
    }
    const services = shape.services.map((service): ServiceLoad => {
      const { work, keys = 0, recordBytes = 0, hotKey, logged } = this.services.get(service.name) ?? {};
      const input = (field: 'rate' | 'backlog'): number =>
        sumOf(service.from, (parent) => (outputs.get(parent)?.[field] ?? 0) * (service.shares?.get(parent) ?? 1));
      const [rate, backlog] = [input('rate'), input('backlog') + (logged?.records ?? 0)];
      const { selectivity, cost = this.costFromStall(service, backlog, logged?.movingAt) } = this.figuresOf(service);
      outputs.set(service.name, { rate: rate * selectivity, backlog: backlog * selectivity });
      const throughput = work?.throughput.perSecond ?? 0;
      return {
        ...service,
        ...replicaRange(service),
        rate,
        throughput,
        backlog,
        cost,
        selectivity,
        keys,
        hotKey,
        recordBytes,
      };
    });
    const sources = shape.sources.map((name) => ({
      name,
      rate: outputs.get(name)?.rate ?? 0,
      recordBytes: this.sources.get(name)?.recordBytes ?? 0,
    }));
    return { at: this.at, sources, decoding: decodingOf([...this.sources.values()]), services };
  }

  private figuresOf({ name, codeRevision }: ServiceShape): Figures {
    const [track, expected] = [this.services.get(name), this.expected.get(name)];
    if (track?.codeRevision === codeRevision && track.work.cost) return track.work;
    return expected?.codeRevision === codeRevision ? expected : { selectivity: 1 };
  }

  /** Very slow records report no cost until they finish, but together they have taken at least this long. */
  private costFromStall(
    { concurrency, keyed }: ServiceShape,
    backlog: number,
    movingAt = this.movingAt,
  ): Cost | undefined {
    const stalledMs = this.at - movingAt;
    if (concurrency === 0 || keyed || backlog < 1 || stalledMs < STALL_MS) return undefined;
    return { cpuMs: 0, waitMs: stalledMs / Math.max(backlog, concurrency) };
  }

  /** Keeps one track for each node, and starts afresh when a service's code changes. */
  private follow({ sources, services }: WorkflowShape): void {
    const ofSource = (name: string): SourceTrack =>
      this.sources.get(name) ?? { arrivals: new RateMeter(), work: new WorkMeter(), rate: 0, backlog: 0 };
    const ofService = ({ name, codeRevision }: ServiceShape): ServiceTrack => {
      const track = this.services.get(name);
      return track?.codeRevision === codeRevision ? track : { codeRevision, work: new WorkMeter() };
    };
    this.sources = new Map(sources.map((name) => [name, ofSource(name)]));
    this.services = new Map(services.map((service) => [service.name, ofService(service)]));
  }
}

function fileRate({ work, backlog }: SourceTrack): number {
  if (backlog === 0) return 0;
  // A short backlog means that reading is the limit, and more replicas would gain nothing.
  const taken = work.throughput.perSecond;
  return Math.max(taken, Math.min(taken, backlog) * FILE_SPEED_UP);
}

function decodingOf(sources: SourceTrack[]): Load {
  const rate = sumOf(sources, (it) => it.rate);
  const ms = sumOf(sources, (it) => it.rate * (it.work.cost?.cpuMs ?? 0));
  return {
    rate,
    throughput: sumOf(sources, ({ work }) => work.throughput.perSecond),
    backlog: sumOf(sources, ({ backlog }) => backlog),
    cost: { cpuMs: rate > 0 ? ms / rate : 0, waitMs: 0 },
  };
}

export function replicaRange({ replicas }: ServiceShape): ReplicaRange {
  const max = Math.min(replicas?.max ?? KEY_GROUPS, KEY_GROUPS);
  return { min: Math.min(replicas?.min ?? 1, max), max };
}

/** A trial runs cold code one record at a time, so a smaller difference between two versions says nothing. */
const NOISE_MS = 0.2;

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
function hotKeyOf({ hotKey: before, rate, cost }: ServiceLoad, topKey: TopKey | undefined): HotKey | undefined {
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

function hotKeyNotice(service: string, hot: HotKey): Notice {
  const part = `${Math.round(hot.share * 100)}% of the records`;
  const reason = `The key ${JSON.stringify(hot.key)} has ${part} and fills the one replica that can hold it, so the pool stops at ${replicasBeside(hot)}.`;
  return { action: 'hot-key', summary: `${service} has a hot key`, reason };
}

/** A backlog should be gone in about this long. */
export const DRAIN_SECONDS = 5;
const MB = 1e6;
/** State is not weighed, since that would mean packing it. */
const BYTES_PER_KEY = 250;

/** With no `named` sites, this machine is the only one. */
export function modelOf({ at, sources, services }: WorkflowLoad, scheduling: SchedulingSpec, named: Site[]): Model {
  const { policy, budget, objective } = scheduling;
  const sites = named.length > 0 ? named : [replicaSite('local')];
  return {
    at,
    sites,
    sources: sources.map(({ name, rate, recordBytes }) => ({
      name,
      rate,
      site: sites[0].name,
      unitMB: recordBytes / MB,
    })),
    services: services.map(serviceOf),
    policy,
    ...(budget !== undefined && { budget }),
    drainSeconds: drainSecondsFor(objective),
    wholeUnits: false,
    noisy: true,
    federated: named.length > 0,
  };
}

export function drainSecondsFor(objective: ObjectiveSpec | undefined): number {
  return clamp((objective?.lag ?? Infinity) / 1000, 1, DRAIN_SECONDS);
}

function serviceOf(service: ServiceLoad): ServiceModel {
  const { name, from, shares, cost, rate, throughput, backlog, site, min, max } = service;
  return {
    name,
    from: from.map((node) => ({ node, share: shares?.get(node) ?? 1 })),
    ...(cost && { mi: cost.cpuMs + cost.waitMs }),
    gamma: service.selectivity,
    unitMB: service.recordBytes / MB,
    rate,
    throughput,
    backlog,
    concurrency: Math.max(1, service.concurrency),
    ...(site !== undefined && { site }),
    min,
    max,
    ...(service.keyed && { stateMB: (service.keys * BYTES_PER_KEY) / MB }),
  };
}

/** The figures behind a resize, for the history. */
export function decisionInput(service: ServiceLoad, replicasBefore: number, replicasAfter: number): DecisionInput {
  const { name, rate, cost, selectivity, backlog } = service;
  return {
    service: name,
    rate: figure(rate),
    ...(cost && { msPerRecord: figure(cost.cpuMs + cost.waitMs) }),
    selectivity: figure(selectivity),
    backlog: Math.round(backlog),
    replicasBefore,
    replicasAfter,
  };
}
