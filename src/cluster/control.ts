import { randomUUID } from 'node:crypto';
import type { NextPlan } from '../runtime/changes/change-host.js';
import type { HistoryEntry } from '../runtime/changes/change-types.js';
import { MAX_ENTRIES, SCALER_ACTIONS } from '../runtime/changes/history.js';
import type { Skip } from '../runtime/engine/beacon.js';
import type { FinishedShadow, ShadowStore } from '../runtime/forks/finished-shadows.js';
import type { Bundle } from '../runtime/modules/bundle.js';
import { concerns } from '../runtime/workers/verdicts.js';
import { bundlesOf, type Plan } from '../workflow/plan.js';
import { openPart, sealPart, sealPlan } from '../workflow/sealed-plan.js';
import { type PlanContext, PublishedPlans } from './published-plans.js';
import { ClusterSecrets, type SecretSources } from './secrets.js';
import type { Table } from './table.js';

/** What the nodes have agreed on: plans with their code, the history, and the records that the watchdog ruled out. */
export class Control {
  readonly secrets: ClusterSecrets;
  private readonly published: PublishedPlans;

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

  get history(): HistoryEntry[] {
    return this.table.list<HistoryEntry>('history/').map(({ value }) => value);
  }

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

  /** Forgets what came before the running plan. */
  async prune(running: Plan): Promise<void> {
    const { table } = this;
    // Counted apart, so that the scaler's entries never push a change out.
    const surplus = (ofScaler: boolean): string[] =>
      table
        .list<HistoryEntry>('history/')
        .filter(({ value }) => SCALER_ACTIONS.includes(value.action) === ofScaler)
        .slice(0, -MAX_ENTRIES)
        .map(({ key }) => key);
    const stale = [
      ...[...table.keys('plan/'), ...table.keys('code/')].filter((key) => Number(key.split('/')[1]) < running.revision),
      ...table.list<Skip>('skip/').flatMap(({ key, value }) => (concerns(value, running) ? [] : [key])),
      ...this.secrets.stale(),
      ...surplus(true),
      ...surplus(false),
    ];
    // Newest first, so that a plan that lost its revision never outlasts the winner.
    await Promise.all(stale.reverse().map((key) => table.put(key, undefined)));
  }
}
