/**
 * The main thread's end of a replay. It reads the history from a kept checkpoint on, and gives a spare worker the
 * entries with the plans, code, state and tables of their time. The version that is tried joins at the time asked for.
 */

import { ContraflowError } from '../../base/errors.js';
import { asBuffer } from '../../storage/byte-writer.js';
import type { EntryRange } from '../../storage/contracts.js';
import { EntryCursor, EntryKind, type Tick } from '../../storage/entries.js';
import { isBackfilled, type Plan, tablesReadBy } from '../../workflow/plan.js';
import { keyedTables, type TopologyNode, tableOf, topologyOf } from '../../workflow/topology.js';
import type { PlacedPlan } from '../executor/plan-log.js';
import { TableFeed } from '../executor/table-feed.js';
import type { Bundle } from '../modules/bundle.js';
import type { ReplayProgress, ReplaySummary } from '../public/replay.js';
import { type HistoryReader, momentText } from './journal-history.js';
import { LIVE_VERSION, type Replayed, type ReplayPlan, ReplayPlans } from './replay-plans.js';
import type { Barred, ReplaySetup, ReplayStep } from './replay-thread.js';
import type { Spare, SpareWorker } from './spare-worker.js';
import { bundlesOfService } from './version.js';

/** A step takes about this long, so that progress shows and a backfill's last steps are short. */
const STEP_MS = 100;
const FIRST_STEP_ENTRIES = 64;

export interface ReplayRequest extends Replayed, Pick<ReplaySetup, 'shows' | 'allowOutside'> {
  /** Epoch milliseconds. */
  since: number;
  until: number;
  /** The code of the version, which no stored plan has. */
  bundles: Record<string, Bundle>;
}

export class ReplayRun {
  /** The last entry that it has run. */
  seq: number;
  readonly progress: ReplayProgress;
  readonly plans: ReplayPlans;
  private placed: PlacedPlan[] = [];
  /** For each of those, the nodes with state that must run. */
  private keyed: Set<number>[] = [];
  /** The first of them from which on the version has its inputs, and the one that runs. */
  private joinsAt = 0;
  private at = 0;
  private flushed = false;
  private current: ReplayPlan | undefined;
  private began: number | undefined;
  private messages = 0;
  private stepEntries = FIRST_STEP_ENTRIES;
  private unread: EntryRange | undefined;
  private held = new Set<number>();
  private readonly sent = new Map<string, Bundle>();
  /** Entries that it was asked for have passed without it. */
  private joinsLate = false;
  private readonly versions: Record<string, number>;
  private readonly tables = new TableFeed((...change) => this.call((thread) => thread.call('addReplayTable', change)));

  constructor(
    private readonly reader: HistoryReader,
    private readonly spare: SpareWorker,
    private readonly request: ReplayRequest,
  ) {
    const { seq, at, clock } = reader.checkpoint;
    this.seq = seq;
    this.progress = { done: 0, total: 0, at };
    this.versions = { ...clock?.tables };
    this.plans = new ReplayPlans(request);
  }

  /** Runs the entries up to that one, or up to the time `until`. */
  async *advance(end: number): AsyncIterable<ReplayStep> {
    const { reader, progress, request } = this;
    this.takePlans();
    progress.total = Math.max(end, this.seq) - reader.checkpoint.seq;
    while (this.seq < end) {
      this.unread ??= await reader.read(this.seq + 1);
      const first = new EntryCursor(this.unread.bytes);
      first.next();
      if (first.arrival > request.until) break;
      yield* this.follow(first.arrival);
      const entries = this.cut(Math.min(end, this.seq + this.stepEntries, this.nextChange - 1));
      const next = this.placed[this.at + 1];
      this.flushed = next?.seq === entries.first + entries.count;
      const began = performance.now();
      const step = await this.run(entries, this.flushed ? next.flush : undefined);
      if (performance.now() - began > STEP_MS) this.stepEntries = Math.ceil(this.stepEntries / 2);
      else if (entries.count === this.stepEntries) this.stepEntries *= 2;
      progress.done = this.seq - reader.checkpoint.seq;
      yield step;
    }
    progress.done = progress.total;
  }

  /** Lets the version join, if no entry has brought that about. With `endsInput`, all its windows then close. */
  async *settle(endsInput = false): AsyncIterable<ReplayStep> {
    const { since, service, next } = this.request;
    yield* this.follow(Math.max(since, this.progress.at));
    if (endsInput) yield await this.run(this.noEntries, [next.ids[service]]);
  }

  /** All rows of the version's state at the first call, and after that those that have changed. */
  rows(): Promise<Uint8Array> {
    const { service, next } = this.request;
    return this.call((thread) => thread.call('replayRows', [next.deployments[service].table]));
  }

  async summary(): Promise<ReplaySummary> {
    const { warnings, ...counts } = await this.call((thread) => thread.call('replayCounts', []));
    const until = Math.min(this.request.until, Date.now());
    const since = Math.min(this.began ?? until, until);
    if (this.joinsLate) {
      const missing = this.plans.missingFrom(this.placed[this.joinsAt - 1].plan);
      warnings.unshift(
        `it got nothing from before ${momentText(since)}, since the workflow had no "${missing}" until then`,
      );
    }
    return { since, until, messages: this.messages, ...counts, warnings };
  }

  private get noEntries(): EntryRange {
    return { first: this.seq + 1, count: 0, bytes: Buffer.alloc(0) };
  }

  /** The first entry that needs another fork: that of the next plan, or one at which a branch's state was kept. */
  private get nextChange(): number {
    const joins = Object.values(this.reader.checkpoint.tables).map((seq) => (seq ?? Infinity) + 1);
    return Math.min(this.placed[this.at + 1]?.seq ?? Infinity, ...joins.filter((seq) => seq > this.seq + 1));
  }

  private takePlans(): void {
    const placed = this.reader.plans();
    if (placed.length === this.placed.length) return;
    const plans = placed.map(({ plan }) => plan);
    const joinsAt = plans.findLastIndex((plan) => this.plans.missingFrom(plan) !== undefined) + 1;
    const isOverrun = this.placed.length > 0 && placed[this.placed.length].seq <= this.seq;
    if (isOverrun || (this.began !== undefined && joinsAt > this.joinsAt)) throw changedMeanwhile();
    Object.assign(this, { placed, joinsAt, keyed: this.plans.keyedNodes(plans) });
  }

  /** Brings the worker to the plan of the next entry, which arrived at that time. */
  private async *follow(arrival: number): AsyncIterable<ReplayStep> {
    const { request, reader, seq } = this;
    if (!this.current) {
      const { service, shows, allowOutside } = request;
      const setup = { service, shows, allowOutside, seq, clock: reader.checkpoint.clock };
      await this.call((thread) => thread.call('openReplay', [setup]));
    }
    if (!this.current || Object.values(reader.checkpoint.tables).includes(seq)) await this.install();
    for (let next = this.placed[this.at + 1]; next?.seq <= seq + 1; next = this.placed[this.at + 1]) {
      if (next.flush?.length && !this.flushed) yield await this.run(this.noEntries, next.flush);
      this.flushed = false;
      this.at++;
      await this.install();
    }
    if (this.began !== undefined || arrival < request.since) return;
    if (this.at < this.joinsAt) this.joinsLate = true;
    else await this.begin(arrival);
  }

  private async begin(arrival: number): Promise<void> {
    const { service, next, diff, since } = this.request;
    this.began = this.joinsLate ? arrival : Math.max(since, Math.min(arrival, this.reader.checkpoint.at));
    if (this.plans.inheritsState) {
      const { plan: past } = this.placed[this.at];
      const [then, { table }] = [past.deployments[service], next.deployments[service]];
      if (then?.keyed && then.table !== table) {
        if (!this.plans.understands(past)) {
          const message = `the state that "${service}" had at ${momentText(this.began)} cannot be kept, since another version has reset or rebuilt it since`;
          const hint = 'Choose a time after that change, which `contraflow history` lists, or start with no state.';
          throw new ContraflowError('CHANGE_REFUSED', { message, hint });
        }
        await this.call((thread) => thread.call('copyReplayState', [then.table, table]));
      }
      if (diff) await this.call((thread) => thread.call('copyReplayState', [table, this.plans.liveTable]));
    }
    await this.install();
  }

  private async install(): Promise<void> {
    const { reader, request, held, sent } = this;
    const { plan: past } = this.placed[this.at];
    const begun = this.began !== undefined;
    const topology = topologyOf(past);
    const startOf = (id: number): number => this.startOf(tableOf(past, topology.get(id) as TopologyNode));
    const ready = [...this.keyed[this.at]].filter((id) => startOf(id) <= this.seq + 1);
    const current = this.plans.planFor(past, ready, begun);
    const { plan, nodes, added } = current;
    const keyed = [...topologyOf(plan).values()].filter((node) => node.keyed && nodes.includes(node.id));
    const bundles: Record<string, Bundle> = {};
    for (const hash of Object.keys(plan.deployments).flatMap((name) => bundlesOfService(plan, name))) {
      if (sent.has(hash)) continue;
      bundles[hash] = request.bundles[hash] ?? (await reader.bundle(hash));
      sent.set(hash, bundles[hash]);
    }
    this.held = new Set(keyed.map((node) => tableOf(plan, node)));
    const skips = reader.skipsFor(past).filter(({ node }) => !added.includes(node));
    await this.call((thread) => thread.call('takeReplayPlan', [current, [...this.held], bundles, skips]));
    for (const node of keyed) {
      if (!added.includes(node.id) && !held.has(tableOf(plan, node)))
        await this.loadState(tableOf(plan, node), node.name);
    }
    this.current = current;
  }

  /** The first entry for which the table's state is known. */
  private startOf(table: number): number {
    const { placed, reader } = this;
    const first = placed.slice(0, this.at).findLastIndex(({ plan }) => !keyedTables(plan).includes(table)) + 1;
    const kept = first === 0 ? reader.checkpoint.tables[table] : undefined;
    return kept === undefined ? placed[first].seq : (kept ?? Infinity) + 1;
  }

  private async loadState(table: number, node: string): Promise<void> {
    const [start, { checkpoint }] = [this.startOf(table), this.reader];
    if (start <= this.seq) throw changedMeanwhile();
    if (start > this.seq + 1) {
      const message = `history lacks the state that "${node}" had then, since its branch was behind`;
      throw new ContraflowError('BAD_REQUEST', { message, hint: 'Choose a later time.' });
    }
    if (checkpoint.tables[table] !== this.seq && !isBackfilled(table)) return;
    for await (const rows of this.reader.state(table))
      await this.call((thread) => thread.call('addReplayRows', [table, rows]));
  }

  /** Takes entries up to that one. It stops short of the time at which the version joins, and of `until`. */
  private cut(through: number): EntryRange & { from: Record<string, number> } {
    const { versions, progress, request } = this;
    const { first, count, bytes } = this.unread as EntryRange;
    const [begun, from] = [this.began !== undefined, { ...versions }];
    const limit = begun || this.at < this.joinsAt ? request.until : Math.min(request.until, request.since - 1);
    const hasTables = this.placed[this.at].plan.tableIds !== undefined;
    let [taken, size] = [0, 0];
    for (const entry = new EntryCursor(bytes); first + taken <= through && entry.next(); taken++) {
      if (entry.arrival > limit && taken > 0) break;
      size = entry.end;
      progress.at = entry.arrival;
      if (entry.kind === EntryKind.message) this.messages += Number(begun);
      else if (entry.kind === EntryKind.tick && hasTables) {
        for (const [id, version] of Object.entries((JSON.parse(entry.text()) as Tick).tables ?? {}))
          versions[id] = Math.max(versions[id] ?? 1, version);
      }
    }
    this.unread =
      taken < count ? { first: first + taken, count: count - taken, bytes: bytes.subarray(size) } : undefined;
    return { first, count: taken, bytes: bytes.subarray(0, size), from };
  }

  private async run(
    { first, count, bytes, from = this.versions }: EntryRange & { from?: Record<string, number> },
    flush: number[] | undefined,
  ): Promise<ReplayStep> {
    const { plan, nodes } = this.current as ReplayPlan;
    const ranges = tablesReadBy(plan).map((id): [string, [number, number]] => [
      id,
      [from[id] ?? 1, this.versions[id] ?? 1],
    ]);
    await this.tables.provide(this.reader.tables, new Map(ranges));
    const copy = new Uint8Array(bytes);
    const ending = flush?.filter((id) => nodes.includes(id));
    const step = await this.call((thread) =>
      thread.call(
        'runReplay',
        [{ first, count, bytes: asBuffer(copy) }, ending?.length ? ending : undefined],
        [copy.buffer],
      ),
    );
    if (step.barred) throw refusalOf(step.barred, plan, this.request.service);
    this.seq += count;
    return step;
  }

  private call<T>(call: (thread: Spare) => Promise<T>): Promise<T> {
    return this.spare.blaming(call, (node) => {
      const { service, next } = this.request;
      const plan = this.current?.plan ?? next;
      const name = Object.keys(plan.deployments).find((name) => plan.ids[name] === node) ?? service;
      const hash = (plan.deployments[name] ?? next.deployments[service]).bundle;
      const bundle = this.sent.get(hash) ?? this.request.bundles[next.deployments[service].bundle];
      return { bundle, doing: `running ${nameOf(name, service)} over history` };
    });
  }
}

const nameOf = (name: string, service: string): string =>
  name === LIVE_VERSION ? `the live version of "${service}"` : `"${name}"`;

function refusalOf({ bundle, reason, place }: Barred, plan: Plan, service: string): ContraflowError {
  const name = Object.keys(plan.deployments).find((name) => bundlesOfService(plan, name).includes(bundle)) ?? service;
  const message = `${nameOf(name, service)} was not run over history, because it ${reason}`;
  const hint = 'To let it make its calls again for every past record, pass --allow-outside.';
  return new ContraflowError('CHANGE_REFUSED', { message, place, hint });
}

export function changedMeanwhile(): ContraflowError {
  const message = 'another change to the service, or to what it reads, came while history was replayed';
  return new ContraflowError('CHANGE_REFUSED', { message, hint: 'Nothing was changed by this one. Try again.' });
}
