import { MAX_REASON_LENGTH, MAX_SKIP_REASONS } from '../../base/limits.js';
import { type FieldCensus, joinCensus } from '../../formats/codec.js';
import { Batch, type PackedBatch } from './batch.js';
import { type DeadLetter, deadLetterJson } from './dead-letter.js';
import { addFinding, type HasFindings, noteCause } from './findings.js';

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
