import { formatPlace } from '../../base/errors.js';
import type { Logger } from '../../telemetry/logger.js';
import { causeKind } from '../engine/findings.js';
import type { Cause, WorkflowStatus } from '../handles.js';
import { REJECTED } from '../io/rejections.js';

/** Logs each warning and each cause of dead letters once, for as long as its node has it. */
export class FindingsLog {
  private logged = new Set<string>();

  constructor(private readonly log: Logger) {}

  review({ sources, services, sinks }: WorkflowStatus): void {
    const present = new Set<string>();
    const isNew = (...identity: string[]): boolean => {
      const key = JSON.stringify(identity);
      present.add(key);
      return !this.logged.has(key);
    };
    for (const { name: node, warnings = [], causes = [] } of [...sources, ...services, ...sinks]) {
      for (const warning of warnings) if (isNew(node, warning)) this.log.warn({ node }, warning);
      // A sink's delivery logs what is refused.
      for (const cause of causes.filter(({ reason }) => reason !== REJECTED)) {
        // Not by its error: in a cluster, a slower task may yet bring an earlier example.
        if (isNew(node, String(causeKind(cause)))) this.logCause(node, cause);
      }
    }
    this.logged = present;
  }

  private logCause(node: string, { reason, error, place, count }: Cause): void {
    const fields = { node, reason, count, ...(place && { place: formatPlace(place) }) };
    this.log.warn(fields, `Dead letter: ${error}`);
  }
}
