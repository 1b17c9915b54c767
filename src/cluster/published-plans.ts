/** The rule: of two plans with one revision, the first in the control topic is the plan, on every node. */
import { messageOf } from '../base/errors.js';
import type { Condition } from '../base/waiting.js';
import type { NextPlan } from '../runtime/changes/change-host.js';
import type { Logger } from '../telemetry/logger.js';
import { openPlan, refuseMissing, sealedIn } from '../workflow/sealed-plan.js';
import type { ClusterSecrets } from './secrets.js';
import type { Row, Table } from './table.js';

export interface PlanContext {
  changed: Condition;
  log: Logger;
  /** Plans before this revision are not worth waiting for. */
  runningRevision(): number;
}

/** The plans in the control topic, with their secrets. A plan shows only once this node has all that it runs on. */
export class PublishedPlans {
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
    return value.plan.revision >= this.context.runningRevision();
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
