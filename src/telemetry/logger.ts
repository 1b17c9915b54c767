/** The logger's interface, a silent logger, and the wrapper that keeps secrets out of any log. */

import { redact } from '../base/redaction.js';

type LogMethod = (fields: Record<string, unknown>, message: string) => void;

/** The part of pino that the runtime uses, so that an embedding program can pass its own logger. */
export interface Logger {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
  child(fields: Record<string, unknown>): Logger;
}

const ignore = (): void => {};

export const silentLogger: Logger = {
  debug: ignore,
  info: ignore,
  warn: ignore,
  error: ignore,
  child: () => silentLogger,
};

type Fields = Record<string, unknown>;

/** Deeper values are left out, which also ends a cycle. */
const MAX_DEPTH = 8;

/** Hides secrets before `log` sees them, whoever's logger it is. */
export function redactingLogger(log: Logger): Logger {
  const at =
    (level: Exclude<keyof Logger, 'child'>): Logger['info'] =>
    (fields, message) =>
      log[level](redacted(fields, 0) as Fields, redact(message));
  return {
    debug: at('debug'),
    info: at('info'),
    warn: at('warn'),
    error: at('error'),
    child: (fields) => redactingLogger(log.child(redacted(fields, 0) as Fields)),
  };
}

function redacted(value: unknown, depth: number): unknown {
  if (typeof value === 'string') return redact(value);
  if (typeof value !== 'object' || value === null || value instanceof Date) return value;
  if (depth === MAX_DEPTH) return '…';
  if (Array.isArray(value)) return value.map((item) => redacted(item, depth + 1));
  const copy = Object.fromEntries(Object.entries(value).map(([name, item]) => [name, redacted(item, depth + 1)]));
  if (!(value instanceof Error)) return copy;
  const options = value.cause === undefined ? undefined : { cause: redacted(value.cause, depth + 1) };
  const error = Object.assign(new Error(redact(value.message), options), copy);
  error.stack = redact(value.stack ?? '');
  return Object.setPrototypeOf(error, value instanceof DOMException ? Error.prototype : Object.getPrototypeOf(value));
}
