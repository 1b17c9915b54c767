/**
 * What a node has to tell its user: a service's warnings, and the causes of dead letters. They travel in its tally, so
 * a replay counts none twice and every node of a cluster sees them.
 */
import type { Place } from '../../base/errors.js';
import { hash52 } from '../../base/key-groups.js';
import { MAX_FINDING_LENGTH, MAX_FINDINGS } from '../../base/limits.js';
import { redactStored } from '../../base/redaction.js';
import type { DeadLetter } from './dead-letter.js';

export interface Finding {
  /** Equal for findings that say the same. It is a hash, so that it keeps no secret. */
  kind: number;
  /** The dead letters' reason. Left out: it is a warning. */
  reason?: string;
  /** These three are of the first one: `seq` is its journal entry. */
  message: string;
  place?: Place;
  seq: number;
  count: number;
  /** The revision of the node that made it. The main thread sets it. */
  revision?: number;
}

export interface HasFindings {
  findings?: Finding[];
}

/** A worker knows no secrets, and half of one could not be hidden, so it cuts far beyond what is kept. */
const LONGEST_IN_TRANSIT = 16 * MAX_FINDING_LENGTH;

/** Whoever wrote an error, what varies from record to record is as a rule in quotes or has a digit. */
const PARTICULARS = /".*"|'.'|\d[\w.:+-]*/gs;

export function noteWarning(holder: HasFindings, text: string, subject?: string): void {
  const message = String(text).slice(0, LONGEST_IN_TRANSIT);
  addFinding(holder, { kind: hash52(subject ?? message), message, seq: 0, count: 1 });
}

export function causeKind({ reason, error, place }: Pick<DeadLetter, 'reason' | 'error' | 'place'>): number {
  // A line of code is one cause, whatever it says of each record.
  const likeness = reason === 'error' && place ? `${place.file}:${place.line}` : error.replace(PARTICULARS, '');
  return hash52(`${reason} ${likeness}`);
}

export function noteCause(holder: HasFindings, letter: Pick<DeadLetter, 'id' | 'reason' | 'error' | 'place'>): void {
  const { id, reason, place } = letter;
  const message = letter.error.slice(0, LONGEST_IN_TRANSIT);
  const kind = causeKind({ reason, error: message, place });
  addFinding(holder, { kind, reason, message, place, seq: Number.parseInt(id, 10) || 0, count: 1 });
}

export const isWarning = ({ reason }: Finding): boolean => reason === undefined;

/** Warnings and causes each have their own room, so that neither crowds the other out. */
export function addFinding(holder: HasFindings, finding: Finding): void {
  holder.findings ??= [];
  let peers = 0;
  for (const known of holder.findings) {
    if (known.revision !== finding.revision || isWarning(known) !== isWarning(finding)) continue;
    peers++;
    if (known.kind !== finding.kind) continue;
    const count = known.count + finding.count;
    // Workers report in any order.
    if (finding.seq < known.seq) Object.assign(known, finding);
    known.count = count;
    return;
  }
  if (peers < MAX_FINDINGS) holder.findings.push({ ...finding });
}

/** For the main thread, which knows the secrets and the plan. */
export function storable(finding: Finding, revision: number): Finding {
  const text = redactStored(finding.message);
  const message = text.length > MAX_FINDING_LENGTH ? `${text.slice(0, MAX_FINDING_LENGTH - 1)}…` : text;
  return { ...finding, message: message.toWellFormed(), revision };
}
