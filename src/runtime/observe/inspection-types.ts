/** Looking into a running workflow, as the API, the command line and an embedding program see it. */
import type { DeadLetter } from '../engine/dead-letter.js';

export interface TappedRecord {
  id: string;
  time: number;
  value: unknown;
}

export interface KeyState {
  service: string;
  key: string;
  /** By state name, as the running version would read them. */
  states: Record<string, { value: unknown; timers: number[]; expires?: number }>;
}

export interface StoredDeadLetter extends DeadLetter {
  /** Counts from 1, in the order in which they were stored. */
  number: number;
  retried: boolean;
}

export interface DeadLetterFilter {
  node?: string;
  reason?: string;
  numbers?: number[];
  /** Also those that were retried. */
  includeRetried?: boolean;
}

export interface WorkflowInspection {
  /**
   * Calls the listener with what a source or service emits (`speeds`, `speeds.late`), or what a sink is given.
   * It never slows the workflow: `missed` counts the records left out since the last call. Returns the way to stop.
   */
  tap(node: string, listener: (records: TappedRecord[], missed: number) => void): () => void;
  state(service: string, key: string): Promise<KeyState>;
  /** The newest `limit` that match, oldest first, and how many match in all. */
  deadLetters(filter?: DeadLetterFilter & { limit?: number }): Promise<{ total: number; letters: StoredDeadLetter[] }>;
  /** Journals them again for the node at which they failed. Resolves once that is on disk. */
  retryDeadLetters(filter?: DeadLetterFilter): Promise<{ retried: number; left: { number: number; why: string }[] }>;
  /** Deletes them all, retried or not. Their numbers are not used again. */
  purgeDeadLetters(): Promise<{ purged: number }>;
}

/** The part that needs no running workflow. */
export type LetterInspection = Pick<WorkflowInspection, 'deadLetters' | 'retryDeadLetters' | 'purgeDeadLetters'>;
