/** Decides whether a test lost or repeated anything. */
import type { Ledger } from './ledger.js';
import type { Observer } from './observer.js';

export interface Audit {
  /** By the mark in each result, or by the runtime's own counts. */
  by: 'results' | 'counts';
  lost: number;
  /** Null: counts cannot tell. */
  repeated: number | null;
  deadLetters: number;
  /** Each fails the test. */
  problems: string[];
  notes: string[];
}

type Counts = Pick<Observer, 'processed' | 'waiting' | 'deadLetters' | 'dropped'>;
/** Whether results were not read, were read, or must carry the marks. */
export type Reading = 'none' | 'tried' | 'required';

export function audit(ledger: Ledger, counts: Counts, reading: Reading): Audit {
  const { deadLetters, waiting } = counts;
  const byResults = reading === 'required' || ledger.arrived > 0;
  const lost = byResults ? ledger.missing : Math.max(0, ledger.acknowledged - counts.processed, counts.dropped);
  const problems: string[] = [];
  const notes: string[] = [];
  if (ledger.acknowledged === 0) problems.push('No message was acknowledged.');
  if (lost > 0) {
    const fate = byResults
      ? `gave no result; the first have the serials ${ledger.firstMissing(5).join(', ')}`
      : 'were not processed or were dropped';
    problems.push(`${lost} acknowledged messages ${fate}.`);
    if (waiting > 0)
      notes.push(`The runtime still holds ${waiting} records, so they may only be late; see --patience.`);
    else if (counts.processed < ledger.acknowledged) {
      notes.push(`The source took only ${counts.processed}. Check the topic, and the broker's queue limit and rights.`);
    } else if (byResults) notes.push('If the workflow filters or aggregates on purpose, use --audit counts.');
  }
  const unanswered = ledger.sent - ledger.acknowledged;
  if (unanswered > 0)
    notes.push(`${unanswered} messages were refused or still under way at the end; none counts as lost.`);
  if (ledger.repeated > 0) problems.push(`${ledger.repeated} results were repeats.`);
  if (deadLetters > 0) {
    (byResults ? notes : problems).push(`${deadLetters} records became dead letters; see \`contraflow dead-letters\`.`);
  }
  if (!byResults) {
    const why = reading === 'none' ? 'No results were read' : 'No result carried the field "loadtest"';
    notes.push(
      `${why}, so the audit falls back on the runtime's own counts. They do not show what a service drops or repeats, ` +
        'or how long a result takes, and messages of other senders can hide a loss.',
    );
  }
  const repeated = byResults ? ledger.repeated : null;
  return { by: byResults ? 'results' : 'counts', lost, repeated, deadLetters, problems, notes };
}
