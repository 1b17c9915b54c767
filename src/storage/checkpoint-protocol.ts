import type { ErrorCode, Problem } from '../base/errors.js';
import type { CheckpointChanges } from './contracts.js';

export type CheckpointCall =
  | { type: 'latest' }
  | { type: 'rows'; table: number; groups: number[] }
  | { type: 'commit'; changes: CheckpointChanges }
  | { type: 'dump' }
  | { type: 'close' };

export interface CheckpointRequest {
  id: number;
  /** The database file, opened at its first call. */
  path: string;
  call: CheckpointCall;
}

export interface CheckpointReply {
  id: number;
  result?: unknown;
  failure?: { code: ErrorCode; problems: Problem[] };
}
