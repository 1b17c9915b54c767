/** The one error type that reaches users, with its codes and the way that it is printed. */

import { redact } from './redaction.js';

/** Every kind of failure that a user can meet, with the HTTP status that the API gives it. */
export const errorCatalogue = {
  WORKFLOW_INVALID: { status: 422, meaning: 'A workflow file cannot be read, or breaks a rule.' },
  MODULE_INVALID: { status: 422, meaning: 'A service does not compile or load, or is not a service.' },
  CHANGE_REFUSED: { status: 409, meaning: 'A live change would do harm; the running plan stays.' },
  NOT_FOUND: { status: 404, meaning: 'No workflow, node, key or route has that name.' },
  BAD_REQUEST: { status: 400, meaning: 'A command or request is malformed.' },
  TOO_LARGE: { status: 413, meaning: 'A request is past a limit on its size.' },
  KEY_REUSED: { status: 422, meaning: 'An Idempotency-Key came again with another body.' },
  UNAUTHORIZED: { status: 401, meaning: 'The token is missing or wrong.' },
  FORBIDDEN: { status: 403, meaning: 'The token is valid, but not for this route.' },
  RATE_LIMITED: { status: 429, meaning: 'More requests came in a second than the limit allows.' },
  UNREACHABLE: { status: 502, meaning: 'No runtime or broker answers at that address.' },
  UNAVAILABLE: { status: 503, meaning: 'The workflow is starting, stopping or full; try again.' },
  SOURCE_FAILED: { status: 500, meaning: 'A source cannot be opened or read.' },
  SINK_FAILED: { status: 500, meaning: 'A sink cannot be opened or written.' },
  LISTEN_FAILED: { status: 500, meaning: 'The API or the embedded broker cannot listen at its address.' },
  DATA_DIR_IN_USE: { status: 500, meaning: 'Another process holds the data directory.' },
  STORAGE_CORRUPT: { status: 500, meaning: 'A stored file is damaged, or was written by a newer release.' },
  STORAGE_FAILED: { status: 507, meaning: 'The disk refused a write.' },
  KAFKA_FAILED: { status: 500, meaning: 'The Kafka client is missing, or Kafka refuses a setting or a topic.' },
  PROVIDER_FAILED: { status: 500, meaning: 'A provider cannot start or stop the nodes of a site.' },
  WORKER_FAILED: { status: 500, meaning: 'A worker thread died and the workflow could not recover.' },
  SCHEDULER_FAILED: { status: 422, meaning: 'A scheduler threw, hung or gave an answer that cannot be used.' },
  INTERNAL: { status: 500, meaning: 'A fault of the runtime itself; its log has the stack.' },
} as const;

export type ErrorCode = keyof typeof errorCatalogue;

export interface Place {
  file: string;
  line?: number;
  column?: number;
}

/** One thing that is wrong: its cause, where it is, and what to do about it. */
export interface Problem {
  message: string;
  place?: Place;
  hint?: string;
}

export class ContraflowError extends Error {
  override readonly name = 'ContraflowError';
  readonly code: ErrorCode;
  readonly problems: Problem[];

  constructor(code: ErrorCode, problems: string | Problem | Problem[], options?: ErrorOptions) {
    const list = (typeof problems === 'string' ? [{ message: problems }] : [problems].flat()).map(withoutSecrets);
    super(list.map(formatProblem).join('\n'), options);
    this.code = code;
    this.problems = list;
  }
}

function withoutSecrets(problem: Problem): Problem {
  return { ...problem, message: redact(problem.message), ...(problem.hint && { hint: redact(problem.hint) }) };
}

export function formatPlace({ file, line, column }: Place): string {
  return [file, line, line === undefined ? undefined : column].filter((part) => part !== undefined).join(':');
}

export function formatProblem({ message, place, hint }: Problem): string {
  return `${place ? `${formatPlace(place)}: ` : ''}${message}${hint ? `\n  ${hint}` : ''}`;
}

export function messageOf(error: unknown): string {
  if (error instanceof Error) return error.message || error.name;
  try {
    return typeof error === 'object' ? JSON.stringify(error) : String(error);
  } catch {
    return 'a value that cannot be printed';
  }
}
