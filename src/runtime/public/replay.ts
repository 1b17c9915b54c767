/** Running code over the journal's history, as the API, the command line and an embedding program see it. */

import type { Place, Problem } from '../../base/errors.js';
import type { Moment } from '../../formats/time/moment.js';

export type { Moment };

export interface PastOptions {
  /** The code gets the messages that arrived from then on. */
  since: Moment;
  /** It starts from the state that the service had then. Left out: it starts with none, unless its past output is sent. */
  keepState?: boolean;
  /** Lets code that reaches the outside world run, and so make its calls again. */
  allowOutside?: boolean;
}

export interface ReplayOptions extends PastOptions {
  /** Left out: now. */
  until?: Moment;
  /** They are merged by name into the running version's, and `null` unsets one. */
  params?: Record<string, unknown>;
  /** For a service that the workflow does not have: what it reads, unless it is a query. */
  from?: string[];
  tables?: string[];
  /** The running version is replayed too, and only the records that one of the two lacks are given. */
  diff?: boolean;
}

export interface BackfillOptions extends Partial<PastOptions> {
  /** What the new version gives for the past goes to its sinks. */
  emitPast?: boolean;
  /** Gives the change up, unless it has been made. */
  signal?: AbortSignal;
}

export interface ReplayedRecord {
  /** In a diff, the version that gave it. */
  only?: 'old' | 'new';
  id: string;
  time: number;
  value: unknown;
}

export interface ReplayProgress {
  /** In journal entries. The total of a backfill grows as messages arrive. */
  done: number;
  total: number;
  /** When the last of those that are done arrived, in epoch milliseconds. */
  at: number;
}

export interface ReplaySummary {
  /** Epoch milliseconds. */
  since: number;
  until: number;
  /** The messages that arrived in between, and the records that the version gave. */
  messages: number;
  outputs: number;
  /** How many records it failed on or found late, and the first causes. None is kept. */
  deadLetters: number;
  causes: { reason: string; error: string; place?: Place; count: number }[];
  warnings: string[];
  /** In a diff, how many records both versions gave, and how many only one. */
  same?: number;
  onlyOld?: number;
  onlyNew?: number;
}

export interface ReplayUpdate {
  readonly records: ReplayedRecord[];
  /** The same records, a line of JSON each, which saves parsing them. */
  readonly ndjson: string;
  readonly progress: ReplayProgress;
  /** The last update has it. */
  readonly summary?: ReplaySummary;
}

/** It runs no faster than it is read. Read it to its end, or stop it. */
export interface Replay extends AsyncIterable<ReplayUpdate> {
  /** What was found in the code. */
  readonly warnings: Problem[];
  stop(): void;
}

export interface HistoryStatus {
  /** How far back it reaches, in epoch milliseconds. */
  since: number;
  /** Nothing has been deleted since the workflow's first start, so any earlier time is accepted too. */
  whole: boolean;
  /** On one machine. They count towards the journal's budget. */
  bytes?: number;
}

export interface BackfillStatus extends ReplayProgress {
  service: string;
}
