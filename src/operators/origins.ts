/** Notes the file in which each service was defined, so that the test kit can load that file as the runtime does. */

export interface Origin {
  /** A path or a `file:` URL. */
  file: string;
  /** All that the file has defined so far. */
  services: number;
}

type Callee = (...args: never[]) => unknown;

const files = new Map<string, Origin>();
// By pipeline, which a copy with another version still has.
const origins = new WeakMap<object, { origin: Origin; definition: object }>();

export function noteOrigin(definition: { pipeline: object }, callee: Callee): void {
  if (typeof definition?.pipeline !== 'function' || origins.has(definition.pipeline)) return;
  const file = callerOf(callee);
  if (!file) return;
  const origin = files.get(file) ?? { file, services: 0 };
  origin.services++;
  files.set(file, origin);
  origins.set(definition.pipeline, { origin, definition });
}

export function originOf({ pipeline }: { pipeline: object }): { origin: Origin; definition: object } | undefined {
  return origins.get(pipeline);
}

/** The file that is calling the function. A compiled service has none. */
export function callerOf(callee: Callee): string | undefined {
  const { prepareStackTrace, stackTraceLimit } = Error;
  const trace: { stack?: string } = {};
  try {
    Error.stackTraceLimit = 1;
    Error.prepareStackTrace = (_, [caller]) => caller?.getFileName();
    Error.captureStackTrace(trace, callee);
    return /^(file:|\/|\w:)/.test(trace.stack ?? '') ? trace.stack : undefined;
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
}
