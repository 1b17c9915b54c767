/** What the nodes have agreed on: plans with their code, the history, and the records that the watchdog ruled out. */

import { randomUUID } from 'node:crypto';
import { messageOf } from '../base/errors.js';
import type { Condition } from '../base/waiting.js';
import {
  type Bundle,
  concerns,
  type FinishedShadow,
  type HistoryEntry,
  type HistoryStore,
  keptEntries,
  type NextPlan,
  type ShadowStore,
  type Skip,
} from '../runtime/index.js';
import type { Logger } from '../telemetry/logger.js';
import { bundlesOf, type Plan } from '../workflow/plan.js';
import { openPart, openPlan, refuseMissing, sealedIn, sealPart, sealPlan } from '../workflow/sealed-plan.js';
import { ClusterSecrets, type SecretSources } from './secrets.js';
import type { Row, Table } from './table.js';

/** A backfill that is about to take over. */
export interface Handover {
  /** The running revision. */
  revision: number;
  table: number;
  node: string;
  /** Since when it has asked the sequencer to hold still, by the cluster's clock. */
  heldAt?: number;
}

export class Control {
  readonly secrets: ClusterSecrets;
  private readonly published: PublishedPlans;
  private known = { version: -1, handovers: [] as Handover[] };

  constructor(
    readonly table: Table,
    sources: SecretSources,
    context: PlanContext,
  ) {
    this.secrets = new ClusterSecrets(table, sources, context.changed, context.log);
    this.published = new PublishedPlans(table, this.secrets, context);
  }

  /** Resolves once this node has every plan that was published before the call, with its secrets. */
  async catchUp(): Promise<void> {
    await this.table.catchUp();
    await this.published.complete();
  }

  /** Oldest first. */
  get plans(): NextPlan[] {
    return this.published.list();
  }

  get last(): NextPlan | undefined {
    return this.plans.at(-1);
  }

  plan(revision: number): NextPlan | undefined {
    return this.plans.find(({ plan }) => plan.revision === revision);
  }

  bundle(hash: string): Bundle | undefined {
    const key = this.table.keys('code/').findLast((candidate) => candidate.endsWith(hash));
    return key === undefined ? undefined : this.table.get<Bundle>(key);
  }

  /** Says whether it won its revision. Each plan has its own copy of its code, so pruning one never harms another. */
  async publish(published: NextPlan, bundle: (hash: string) => Promise<Bundle>): Promise<boolean> {
    const { revision } = published.plan;
    const id = `${revision}/${randomUUID()}`;
    await Promise.all(
      bundlesOf(published.plan).map(async (hash) => this.table.put(`code/${id}/${hash}`, await bundle(hash))),
    );
    await this.table.put(`plan/${id}`, sealPlan(published, this.secrets.key));
    await this.catchUp();
    // Not by its own revision alone: a node that stalled may find that the winner has been pruned since.
    return (
      this.table.list<NextPlan>('plan/').find(({ value }) => value.plan.revision >= revision)?.key === `plan/${id}`
    );
  }

  readonly history: HistoryStore = {
    entries: () => this.table.list<HistoryEntry>('history/').map(({ value }) => value),
    save: async (added) => {
      await Promise.all(added.map((entry) => this.record(entry)));
      await this.table.catchUp();
    },
  };

  record(entry: HistoryEntry): Promise<void> {
    return this.table.put(`history/${randomUUID()}`, entry);
  }

  /** So that any node can promote a version that another has shadowed. */
  readonly shadows: ShadowStore = {
    list: () =>
      this.table
        .list<FinishedShadow>('shadow/')
        .map(({ value }) => openPart(value, ['services', value.service], this.secrets.open)),
    put: (id, shadow) =>
      this.table.put(`shadow/${id}`, shadow && sealPart(shadow, ['services', shadow.service], this.secrets.key)),
  };

  /** The sequencer asks at every message that its node reads. */
  get handovers(): Handover[] {
    const { version } = this.table;
    if (this.known.version !== version)
      this.known = { version, handovers: this.table.list<Handover>('handover/').map(({ value }) => value) };
    return this.known.handovers;
  }

  putHandover(table: number, handover: Handover | undefined): Promise<void> {
    return this.table.put(`handover/${table}`, handover);
  }

  /** Those that concern the code that the plan runs. */
  skipsFor(plan: Plan): Skip[] {
    return this.table
      .list<Skip>('skip/')
      .map(({ value }) => value)
      .filter((skip) => concerns(skip, plan));
  }

  ruleOut(skip: Skip): Promise<void> {
    return this.table.put(`skip/${skip.node}/${skip.codeRevision}/${skip.id ?? 'all'}`, skip);
  }

  /** Forgets what came before the oldest plan that some part runs. */
  async prune(oldest: number): Promise<void> {
    const { table } = this;
    const plans = this.plans.flatMap(({ plan }) => (plan.revision >= oldest ? plan : []));
    const kept = new Set(keptEntries(this.history.entries()));
    const stale = [
      ...[...table.keys('plan/'), ...table.keys('code/')].filter((key) => Number(key.split('/')[1]) < oldest),
      ...table
        .list<Skip>('skip/')
        .flatMap(({ key, value }) => (plans.some((plan) => concerns(value, plan)) ? [] : [key])),
      ...this.secrets.stale(),
      ...table.list<HistoryEntry>('history/').flatMap(({ key, value }) => (kept.has(value) ? [] : [key])),
    ];
    // Newest first, so that a plan that lost its revision never outlasts the winner.
    await Promise.all(stale.reverse().map((key) => table.put(key, undefined)));
  }
}

interface PlanContext {
  changed: Condition;
  log: Logger;
  /** Plans before this revision are not worth waiting for. */
  oldestRevision(): number;
}

/**
 * The plans in the control topic, with their secrets. Of two plans with one revision, the first in the topic wins on
 * every node. A plan shows only once this node has all that it runs on.
 */
class PublishedPlans {
  private seenVersion = -1;
  private winners: Row<NextPlan>[] = [];
  /** By row. */
  private readonly opened = new Map<string, NextPlan>();
  private readonly searches = new Map<string, Promise<void>>();
  private readonly failed = new Set<string>();

  constructor(
    private readonly table: Table,
    private readonly secrets: ClusterSecrets,
    private readonly context: PlanContext,
  ) {}

  /** Oldest first. */
  list(): NextPlan[] {
    return this.review().flatMap((row) => {
      const plan = this.opened.get(row.key);
      if (!plan && this.isNeeded(row)) void this.search(row);
      return plan ?? [];
    });
  }

  /** Resolves once every plan that is still needed shows, and rejects if a secret cannot be found. */
  async complete(): Promise<void> {
    for (const row of this.review()) {
      if (this.opened.has(row.key) || !this.isNeeded(row)) continue;
      // The plan may have been passed during the search.
      await this.search(row).catch((error) => this.isNeeded(row) && Promise.reject(error));
    }
  }

  private isNeeded({ value }: Row<NextPlan>): boolean {
    return value.plan.revision >= this.context.oldestRevision();
  }

  private review(): Row<NextPlan>[] {
    const { table, secrets, opened } = this;
    if (this.seenVersion === table.version) return this.winners;
    const revisionOf = (row: Row<NextPlan> | undefined): number => row?.value.plan.revision ?? 0;
    const rows = table.list<NextPlan>('plan/').sort((a, b) => revisionOf(a) - revisionOf(b) || a.offset - b.offset);
    this.winners = rows.filter((row, index) => revisionOf(row) !== revisionOf(rows[index - 1]));
    this.seenVersion = table.version;
    for (const key of opened.keys()) if (!table.get(key)) opened.delete(key);
    for (const { key, value } of this.winners) {
      if (opened.has(key) || secrets.lacking(value).length > 0) continue;
      const plan = openPlan(value, secrets.open);
      if (sealedIn(plan.plan.spec).length === 0) opened.set(key, plan);
    }
    return this.winners;
  }

  /** One at a time for each plan. After a failure the next asks again, since the node with the key may be back. */
  private search({ key, value }: Row<NextPlan>): Promise<void> {
    const { searches, failed, context } = this;
    const under = searches.get(key);
    if (under) return under;
    const search = this.secrets.find(value, failed.has(key)).then((plan) => {
      refuseMissing('WORKFLOW_INVALID', sealedIn(plan.plan.spec));
      this.opened.set(key, plan);
      context.changed.notify();
    });
    searches.set(key, search);
    search
      .catch((error) => {
        if (!failed.has(key)) context.log.error({ problem: messageOf(error) }, "The cluster's plan cannot be opened");
        failed.add(key);
      })
      .finally(() => searches.delete(key));
    return search;
  }
}
