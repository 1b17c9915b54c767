/** Logs go to stderr, because stdout belongs to the stdout sink. */
import { pino } from 'pino';
import { printable, printableLines } from '../base/redaction.js';
import { type Logger, redactingLogger } from './logger.js';

export type LogLevel = 'debug' | 'info' | 'warn' | 'error' | 'silent';

export interface LogDestination {
  /** A terminal gets lines for people; anything else gets JSON. */
  isTTY?: boolean;
  write(line: string): unknown;
}

export function createLogger(level: LogLevel, destination: LogDestination = process.stderr): Logger {
  const log = pino(
    {
      level,
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      serializers: { error: pino.stdSerializers.err },
    },
    { write: (json) => destination.write(`${destination.isTTY ? readable(json) : printable(json.trimEnd())}\n`) },
  );
  return redactingLogger(log);
}

function readable(json: string): string {
  const { time, level, msg, ...fields } = JSON.parse(json) as Record<string, unknown>;
  const clock = new Date(String(time)).toTimeString().slice(0, 8);
  // Indenting keeps a line break in device text from passing as a log line of its own.
  const message = printableLines(String(msg)).replaceAll('\n', '\n    ');
  const details = Object.entries(fields).map(([name, value]) => printable(`  ${name}=${fieldText(value)}`));
  return `${clock} ${String(level).padEnd(5)} ${message}${details.join('')}`;
}

function fieldText(value: unknown): string {
  return typeof value === 'string' && /^[^\s"]+$/.test(value) ? value : JSON.stringify(value);
}
