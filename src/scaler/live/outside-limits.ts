/**
 * Finds out whether a service's replicas only queue at something outside, such as a database with few connections.
 * Slower calls do not prove that, because what they call may just have become slower. So the pool is halved: behind a
 * limit, its calls get quicker and its throughput holds.
 */

import { Backoff, type BackoffPolicy } from '../../base/backoff.js';
import { figure } from '../../base/quantities.js';
import type { Measurements, Notice, OutsideLimit } from '../../runtime/public/scaling.js';
import { Pace, PaceMeter, type WorkTotals } from '../meters.js';
import type { ServiceLoad, WorkflowLoad } from './load.js';
import { SHORTEST_WAIT_MS } from './stages.js';

const LIFTED = 'More replicas gain throughput again, or none have been wanted for ten minutes.';

/** Searches behind each service that awaits calls, and tells when a limit is found or has lifted. */
export class OutsideLimits {
  /** They outlast a change of code, as what the code calls does. */
  readonly searches = new Map<string, LimitSearch>();

  constructor(
    private readonly settings: SearchSettings,
    private readonly notify: (notice: Notice) => void,
  ) {}

  record({ services }: WorkflowLoad, measurements: Measurements, running: (service: string) => Running): void {
    const searched = services.filter((it) => mayMeetLimit(it) && Object.hasOwn(measurements.services, it.name));
    for (const name of this.searches.keys()) if (!searched.some((it) => it.name === name)) this.searches.delete(name);
    for (const service of searched) {
      const { name } = service;
      const search = this.searches.get(name) ?? new LimitSearch(this.settings);
      this.searches.set(name, search);
      const before = search.limit;
      search.record(measurements.at, measurements.services[name], service, running(name));
      const { limit } = search;
      if (limit && limit.replicas !== before?.replicas) {
        this.notify({ action: 'outside-limit', summary: `${name} is limited from outside`, reason: describe(limit) });
      } else if (before && !limit) {
        this.notify({ action: 'outside-limit', summary: `${name} may grow again`, reason: LIFTED });
      }
    }
  }

  /** The load, with what each search allows. */
  addTo(load: WorkflowLoad): WorkflowLoad {
    const services = load.services.map((service) => {
      const { ceiling, growthStop } = this.searches.get(service.name) ?? {};
      return { ...service, ceiling, growthStop };
    });
    return { ...load, services };
  }
}

function mayMeetLimit({ concurrency, cost, min, max }: ServiceLoad): boolean {
  return concurrency > 0 && min < max && (!cost || cost.waitMs * concurrency >= SHORTEST_WAIT_MS);
}

function describe({ replicas, perSecond }: OutsideLimit): string {
  const serves = `What it calls serves about ${figure(perSecond)} records/s, and more replicas only made each call slower.`;
  return `${serves} The pool stays at ${replicas} until that limit is raised.`;
}

/** Calls this many times slower than they were may be queueing outside, if there are replicas to give back. */
const SLOWER = 1.5;
const FEWEST_BUSY = 2.75;
/** Two paces tell something once their busy replicas differ by this factor. */
const APART = 1.4;
/** Growth is in vain if throughput rises by less than this power of it: under 27% for twice the replicas. */
const LEAST_GAIN = 0.35;
/** Half a pool has held its throughput if it gives this share of it. */
const HELD = 0.72;
/** The pool keeps this many times what the outside serves, so throughput rises by itself when the limit does. */
const HEADROOM = 1.4;
/** Throughput has moved if it has by this share, and by this many standard errors. */
const MOVED = 0.2;
const SURELY = 3;
/** How many paces a size has to show itself in. It takes this many records to speak against a limit any sooner. */
const PATIENCE = 4;
const MANY_RECORDS = 150;
const RETRY: BackoffPolicy = { firstMs: 30_000, longestMs: 240_000 };
/** A limit that nothing has confirmed for this long is forgotten. */
const FORGET_MS = 600_000;
/** A third of the time that `mapAsync` gives a call by default. */
const LONGEST_QUEUE_MS = 10_000;
const LEAST_STEP = 4;

interface Found extends OutsideLimit {
  /** When it was last confirmed, and when twice the replicas are next tried. */
  at: number;
  retryAt: number;
}

type State =
  | { is: 'free' }
  | { is: 'slow'; since: Pace; renewed: boolean }
  /** `held` are the paces that had the same throughput, each with fewer replicas than the last. */
  | { is: 'halving'; to: number; held: Pace[] }
  | { is: 'limited'; found: Found }
  | { is: 'doubling'; found: Found; from: Pace };

interface SearchSettings {
  /** The shortest time over which throughput can be told. */
  paceMs: number;
  /** Replicas are dear and a pool starts with many, so growth needs proof first. */
  wary: boolean;
}

/** How a pool runs at the moment. */
interface Running {
  replicas: number;
  /** Its threads have no time to spare, which makes calls look slow too. */
  crowded: boolean;
}

/** One service's search for a limit outside. It reads no clock and does no I/O. */
class LimitSearch {
  /** The limit that was last confirmed. It stands while it is measured again. */
  limit: OutsideLimit | undefined;
  private state: State = { is: 'free' };
  private readonly meter: PaceMeter;
  /** The latest in this state. */
  private paces: Pace[] = [];
  /** Time per record with no queue outside, as far as is known. */
  private baseMs: number | undefined;
  /** Slower calls that were found to scale. While the pool stays behind, that is doubted again in time. */
  private accepted: { waitMs: number; until: number } | undefined;
  private readonly retries = new Backoff(RETRY);
  /** For how many paces in a row records have been waiting for a replica. */
  private pacesBehind = 0;
  private replicas = 1;
  private at = 0;
  private service!: ServiceLoad;

  constructor(private readonly settings: SearchSettings) {
    this.meter = new PaceMeter(settings.paceMs);
  }

  /** A larger pool is cut down to this. */
  get ceiling(): number | undefined {
    const { state } = this;
    if (state.is === 'halving') return state.to;
    if (state.is === 'limited') return state.found.replicas;
    return state.is === 'doubling' ? 2 * state.found.replicas : undefined;
  }

  /** How many replicas the outside keeps at work, once the search has found that. */
  get served(): number | undefined {
    const found = 'found' in this.state ? this.state.found : this.limit;
    return found && Math.max(1, Math.round(found.replicas / HEADROOM));
  }

  /** Growth stops here until it has shown what it gains. */
  get growthStop(): number {
    const { state, usualMs, service } = this;
    if (usualMs === undefined) return Infinity;
    // Were the outside to serve no more than it has been seen to, further calls would queue there until they time out.
    const served = Math.max(1, (service.throughput * usualMs) / 1000);
    const safe = served * Math.max(LEAST_STEP, LONGEST_QUEUE_MS / (usualMs * service.concurrency));
    return Math.ceil(Math.min(safe, state.is === 'slow' ? 2 * state.since.busy : Infinity));
  }

  /** Whether the pool has been seen hard at work with no sign of a limit, or is too small to show one. */
  get scales(): boolean {
    const { replicas } = this;
    const worked = this.pacesBehind > 1 || (this.paces.at(-1)?.busy ?? 0) >= replicas / 2;
    return this.state.is === 'free' && (worked || replicas < FEWEST_BUSY);
  }

  record(at: number, totals: WorkTotals, service: ServiceLoad, { replicas, crowded }: Running): void {
    Object.assign(this, { at, service, replicas });
    if (!this.settings.wary) this.baseMs ??= service.cost?.waitMs || undefined;
    if ('found' in this.state && at - this.state.found.at >= FORGET_MS) this.release();
    const pace = this.meter.add(at, totals, service.concurrency, service.backlog);
    if (!pace?.waitMs) return;
    this.paces = [...this.paces, pace].slice(-PATIENCE);
    const queued = service.backlog - pace.busy * service.concurrency;
    this.pacesBehind = queued > (pace.perSecond * this.settings.paceMs) / 2000 ? this.pacesBehind + 1 : 0;
    const { state } = this;
    if (state.is === 'halving') this.judgeHalf(state.held);
    else if (state.is === 'limited') this.watch(state.found);
    else if (state.is === 'doubling') this.judgeDouble(state.found, state.from);
    else if (crowded) this.accept(pace);
    else this.suspect(pace);
  }

  private get behind(): boolean {
    return this.pacesBehind > 0;
  }

  private get usualMs(): number | undefined {
    return this.accepted?.waitMs ?? this.baseMs;
  }

  /** Chance must not end a search, so what speaks against a limit needs more evidence than what speaks for one. */
  private get isSure(): boolean {
    return this.paces.length >= PATIENCE / 2 || Pace.over(this.paces).records >= MANY_RECORDS;
  }

  private suspect(pace: Pace): void {
    const { state, accepted, behind } = this;
    if (accepted && this.at >= accepted.until) {
      if (!behind) this.baseMs = accepted.waitMs;
      this.accepted = undefined;
    }
    if (pace.busy < FEWEST_BUSY || pace.waitMs < SLOWER * (this.usualMs ?? 0)) {
      // The pace in which a burst began is part idle and part queue.
      if (this.pacesBehind !== 1) this.baseMs ??= pace.waitMs;
      // Only halfway down, so that one lucky pace does not make all others look slow.
      if (this.baseMs && pace.waitMs < this.baseMs) this.baseMs = (this.baseMs + pace.waitMs) / 2;
      this.release();
    } else if (state.is !== 'slow' || pace.busy * APART <= state.since.busy) {
      this.enter({ is: 'slow', since: pace, renewed: false });
    } else if (!state.renewed && (hasFallen(pace, state.since) || (this.settings.wary && this.pacesBehind === 2))) {
      // The calls became slower, or a burst filled idle replicas, part of the way through that pace.
      this.enter({ ...state, since: pace, renewed: true });
    } else if (pace.busy >= state.since.busy * APART) {
      if (gains(state.since, pace)) this.accept(pace);
      else this.halve([pace]);
    } else {
      const cannotGrow = pace.busy * APART > this.service.max || this.paces.length >= PATIENCE;
      const full = pace.busy * APART > this.replicas;
      if (this.settings.wary ? behind || full : behind && cannotGrow) this.halve([Pace.over(this.paces)]);
    }
  }

  private halve(held: Pace[]): void {
    const pace = held[held.length - 1];
    const to = Math.max(this.service.min, Math.round(pace.busy / 2));
    if (to * APART <= pace.busy) this.resize({ is: 'halving', to, held });
    else this.settle(held, pace);
  }

  private judgeHalf(held: Pace[]): void {
    const [before, pace] = [held[held.length - 1], Pace.over(this.paces)];
    const share = Math.max(HELD, Math.sqrt(pace.busy / before.busy));
    if (pace.busy * APART > before.busy) {
      if (this.paces.length >= PATIENCE) this.settle(held, before);
    } else if (pace.perSecond >= share * Pace.over(held).perSecond) this.halve([...held, pace]);
    else if (this.isSure) this.settle(held, pace);
  }

  /** `fewest` is the pace with the fewest replicas, whose calls show what they take with no queue. */
  private settle(held: Pace[], fewest: Pace): void {
    if (held.length === 1) {
      this.accept(held[0]);
      return;
    }
    const { perSecond } = Pace.over(held);
    const served = (perSecond * fewest.waitMs) / 1000;
    const replicas = Math.max(this.service.min, Math.round(HEADROOM * served));
    Object.assign(this, { baseMs: fewest.waitMs, accepted: undefined });
    this.retries.reset();
    this.resize({ is: 'limited', found: { replicas, perSecond, at: this.at, retryAt: this.at } });
  }

  private watch(found: Found): void {
    const from = Pace.over(this.paces);
    const due = this.at >= found.retryAt || hasFallen(from, found);
    if (hasRisen(from, found) || (this.behind && due)) this.resize({ is: 'doubling', found, from });
  }

  private judgeDouble(found: Found, from: Pace): void {
    const pace = Pace.over(this.paces.slice(-PATIENCE / 2));
    if (pace.busy < from.busy * APART) {
      // The scheduler has no use for more replicas, or cannot get them.
      if (this.paces.length < PATIENCE) return;
      if (hasRisen(pace, found)) this.release();
      else this.resize({ is: 'limited', found: { ...found, retryAt: this.at + RETRY.firstMs } });
    } else if (gains(from, pace) && pace.perSecond > from.perSecond * margin(pace)) {
      // It may have been chance, so the pool grows by one more doubling before it is let go.
      if (this.isSure) this.enter({ is: 'slow', since: pace, renewed: true });
    } else if (hasFallen(pace, found)) this.halve([pace]);
    else {
      this.limit = { replicas: found.replicas, perSecond: Pace.over([from, pace]).perSecond };
      this.resize({ is: 'limited', found: { ...this.limit, at: this.at, retryAt: this.nextRetry() } });
    }
  }

  private accept({ waitMs }: Pace): void {
    this.baseMs ??= waitMs;
    this.accepted = { waitMs, until: this.nextRetry() };
    this.release();
  }

  private release(): void {
    this.state = { is: 'free' };
    this.limit = undefined;
  }

  private nextRetry(): number {
    return this.at + this.retries.next();
  }

  /** Calls that began under the old size must end before the new one can be judged. */
  private resize(state: State): void {
    const callMs = this.paces[this.paces.length - 1].waitMs * this.service.concurrency;
    this.meter.restartAt(this.at + Math.max(this.settings.paceMs / 2, 2 * callMs));
    this.enter(state);
  }

  private enter(state: State): void {
    this.state = state;
    this.paces = [];
  }
}

type Throughput = Pick<Pace, 'perSecond'>;

const gains = (fewer: Pace, more: Pace): boolean =>
  more.perSecond / fewer.perSecond >= (more.busy / fewer.busy) ** LEAST_GAIN;
const margin = ({ records }: Pace): number => 1 + Math.max(MOVED, SURELY / Math.sqrt(records));
const hasRisen = (pace: Pace, before: Throughput): boolean => pace.perSecond > before.perSecond * margin(pace);
const hasFallen = (pace: Pace, before: Throughput): boolean => pace.perSecond * margin(pace) < before.perSecond;
