/**
 * What a scheduler is given and what it answers. It is all plain data, so a live workflow, a problem file and the
 * simulator look alike. Work is counted in units: a megabyte in a problem file, a record in a live workflow.
 */

/** Something that can be had to run one service: a VM type, or live, a replica. */
export interface Offer {
  name: string;
  /** It handles `mips / mi` units a second. A live replica has 1000, and `mi` is then milliseconds a record. */
  mips: number;
  centsPerSecond: number;
  bootSeconds: number;
}

export interface Site {
  name: string;
  offers: Offer[];
  egressCentsPerMB: number;
  /** How many resources this workflow may hold there, those it has included. Left out: any number. */
  slots?: number;
  /** How many resources there never came up. */
  failures?: number;
  /** Of its link to other sites. Left out: no limit, and no delay. */
  megabytesPerSecond?: number;
  latencyMs?: number;
}

/** Where a new resource comes from: soonest ready, cheapest, least scarce, or fewest failures. */
export type SitePolicy = 'burst' | 'cost' | 'conserve' | 'resilience';

export interface SourceModel {
  name: string;
  /** Units a second. */
  rate: number;
  site: string;
  /** The size of a unit of its output. */
  unitMB: number;
}

export interface Input {
  /** A source or a service. */
  node: string;
  /** The part of that node's output that comes this way; 1 in replica mode. */
  share: number;
}

export interface ServiceModel {
  name: string;
  from: Input[];
  /** The cost of a unit. Left out until a record has passed this version of the code. */
  mi?: number;
  /** Units out for each unit in. */
  gamma: number;
  /** The size of a unit of its output. */
  unitMB: number;
  /** Units a second that would reach it if nothing upstream held them back. */
  rate: number;
  /** Units a second that it does take. */
  throughput: number;
  /** Units that wait for it or are being worked on. */
  backlog: number;
  /** How many units one resource works on at once. */
  concurrency: number;
  /** The site that it is pinned to. Left out: it is movable. */
  site?: string;
  /** The fewest and most resources that it may have. The most is also all that it could use. */
  min: number;
  max: number;
  /** State that a resize would move. Left out: it is stateless. */
  stateMB?: number;
}

export interface Model {
  /** Milliseconds on any clock that only rises. */
  at: number;
  /** The first is home, where a workflow starts. */
  sites: Site[];
  sources: SourceModel[];
  /** In topological order. */
  services: ServiceModel[];
  policy: SitePolicy;
  /** Cents a second, for resources and egress together. */
  budget?: number;
  /** How soon a backlog should be gone. */
  drainSeconds: number;
  /** A resource gives `floor(mips / mi)` units, and a service needs its rate rounded up, as in a problem file. */
  wholeUnits: boolean;
  /** Rates and costs are measured, not known, so a pool needs room to spare and small changes mean nothing. */
  noisy: boolean;
  /** A pool may span sites, and `policy` places each new resource. Otherwise a service lives at one site. */
  federated: boolean;
  /** It describes a change that is about to go live, with costs and selectivities from its trials. */
  ahead?: boolean;
}

export interface Resource {
  site: string;
  offer: string;
}

/** Each service's resources, those still booting included. */
export type Allocation = Record<string, Resource[]>;

export interface Decision {
  /** Services that it leaves out stay as they are. */
  allocation: Allocation;
  /** One sentence. */
  reason: string;
}

export type Answer<T> = T | Promise<T>;

/**
 * The four decisions of a scaling policy. A scheduler reads no clock but `model.at`, and may remember earlier calls.
 * `affected` is the changed services and all downstream of them, in topological order. `undefined` changes nothing.
 */
export interface Scheduler {
  /** At deployment, when nothing may be measured yet. It covers every service. */
  plan(model: Model): Answer<Decision>;
  /** A rate moved, as it also does below a removed service. In a noisy model, asked for all services at each measurement. */
  rateChanged(model: Model, current: Allocation, affected: string[]): Answer<Decision | undefined>;
  /** A service's `mi` or `gamma` was first measured, or has moved. */
  costChanged(model: Model, current: Allocation, affected: string[]): Answer<Decision | undefined>;
  /** `current` has nothing for the new services, which are among `affected`. */
  servicesAdded(model: Model, current: Allocation, affected: string[]): Answer<Decision>;
}

export interface SchedulerOptions {
  /** From the workflow's `scheduling.params`, or the command line. */
  params: Record<string, unknown>;
  seed: number;
}

/** What a scheduler module exports by default. Each workflow, and each simulated run, gets a scheduler of its own. */
export type SchedulerFactory = (options: SchedulerOptions) => Scheduler;
