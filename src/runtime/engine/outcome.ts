/** What a node made of some input: its output, its dead letters, its counts, and what it has to tell its user. */

import type { Place } from '../../base/errors.js';
import { hash52 } from '../../base/key-groups.js';
import { MAX_FINDING_LENGTH, MAX_FINDINGS, MAX_REASON_LENGTH, MAX_SKIP_REASONS } from '../../base/limits.js';
import { redactStored } from '../../base/redaction.js';
import { type FieldCensus, joinCensus } from '../../formats/codec.js';
import { Batch, type PackedBatch } from './batch.js';
import { type DeadLetter, deadLetterJson } from './dead-letter.js';

export const MAIN_OUTPUT = '';

export interface Tally extends HasFindings {
  in: number;
  out: number;
  cpuMs: number;
  waitMs: number;
  skipped: Record<string, number>;
  deadLetters: Record<string, number>;
  census?: FieldCensus;
}

export function emptyTally(): Tally {
  return { in: 0, out: 0, cpuMs: 0, waitMs: 0, skipped: {}, deadLetters: {} };
}

export function count(reasons: Record<string, number>, reason: string, amount = 1): void {
  if (Object.hasOwn(reasons, reason)) reasons[reason] += amount;
  // Assignment would take `__proto__` for the prototype.
  else Object.defineProperty(reasons, reason, { value: amount, enumerable: true, writable: true, configurable: true });
}

/** A reason may be made from device text, so their length and number are bounded. */
export function countSkip({ skipped }: Tally, given: string, amount = 1): void {
  const reason = Object.hasOwn(skipped, given) ? given : String(given).slice(0, MAX_REASON_LENGTH).toWellFormed();
  const hasRoom = Object.hasOwn(skipped, reason) || Object.keys(skipped).length < MAX_SKIP_REASONS;
  count(skipped, hasRoom ? reason : 'other', amount);
}

export function addTally(total: Tally, part: Tally): Tally {
  total.in += part.in;
  total.out += part.out;
  total.cpuMs += part.cpuMs;
  total.waitMs += part.waitMs;
  for (const reason in part.skipped) countSkip(total, reason, part.skipped[reason]);
  for (const reason in part.deadLetters) count(total.deadLetters, reason, part.deadLetters[reason]);
  if (part.findings) for (const finding of part.findings) addFinding(total, finding);
  if (part.census) total.census = joinCensus(total.census, part.census);
  return total;
}

export interface PackedOutcome {
  outputs: [string, PackedBatch][];
  letters: [id: string, json: string][];
  tally: Tally;
}

/** What a node made of some input. */
export class Outcome {
  /** The main output, and side outputs by name. */
  readonly outputs = new Map<string, Batch>();
  letters: [id: string, json: string][] = [];
  tally = emptyTally();
  /** In a checkpoint epoch, the state rows that have changed since the last. */
  changes: Uint8Array | undefined;

  output(name: string = MAIN_OUTPUT): Batch {
    let batch = this.outputs.get(name);
    if (!batch) {
      batch = new Batch();
      this.outputs.set(name, batch);
    }
    return batch;
  }

  reject(letter: DeadLetter): void {
    this.letters.push([letter.id, deadLetterJson(letter)]);
    count(this.tally.deadLetters, letter.reason);
    noteCause(this.tally, letter);
  }

  /** Appends the outcome of later input. */
  extend(later: Outcome): this {
    for (const [name, batch] of later.outputs) {
      const output = this.output(name);
      for (let row = 0; row < batch.length; row++) output.copy(batch, row);
    }
    for (const letter of later.letters) this.letters.push(letter);
    addTally(this.tally, later.tally);
    return this;
  }

  pack(): PackedOutcome {
    const outputs = [...this.outputs].map(([name, batch]): [string, PackedBatch] => [name, batch.pack()]);
    return { outputs, letters: this.letters, tally: this.tally };
  }

  static unpack({ outputs, letters, tally }: PackedOutcome): Outcome {
    const outcome = new Outcome();
    for (const [name, batch] of outputs) outcome.outputs.set(name, Batch.unpack(batch));
    outcome.letters = letters;
    outcome.tally = tally;
    return outcome;
  }
}

/**
 * What a node has to tell its user: a service's warnings, and the causes of dead letters. They travel in its tally, so
 * a replay counts none twice and every node of a cluster sees them.
 */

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
