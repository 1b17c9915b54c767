import { formatPlace } from '../errors.js';
import type { Logger } from '../telemetry/logger.js';
import type { Plan } from '../workflow/plan.js';
import type { Tally } from './engine/outcome.js';
import type { Cause } from './handles.js';
import { shownFindings } from './node-findings.js';

/** Logs each warning and each cause of dead letters once, for as long as its node has it. */
export class FindingsLog {
  private logged = new Set<string>();

  constructor(private readonly log: Logger) {}

  review(plan: Plan, totals: Record<number, Tally>): void {
    const present = new Set<string>();
    const isNew = (...identity: string[]): boolean => {
      const key = JSON.stringify(identity);
      present.add(key);
      return !this.logged.has(key);
    };
    for (const node of Object.keys(plan.ids)) {
      const { warnings = [], causes = [] } = shownFindings(plan, totals, node);
      for (const warning of warnings) if (isNew(node, warning)) this.log.warn({ node }, warning);
      for (const cause of causes) if (isNew(node, cause.reason, cause.error)) this.logCause(node, cause);
    }
    this.logged = present;
  }

  private logCause(node: string, { reason, error, place, count }: Cause): void {
    const fields = { node, reason, count, ...(place && { place: formatPlace(place) }) };
    this.log.warn(fields, `Dead letter: ${error}`);
  }
}
