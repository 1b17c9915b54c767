/** Options and argument parsers that several commands share. */
import { type Command, InvalidArgumentError } from 'commander';
import { ContraflowError, messageOf } from '../base/errors.js';
import { toMilliseconds } from '../base/quantities.js';

export const DEFAULT_HOST = '127.0.0.1';
export const DEFAULT_PORT = 7117;
export const DEFAULT_DATA_DIR = '.contraflow';
/** The hidden command with which `loadtest` starts its scratch copy. */
export const COPY_COMMAND = 'loadtest-copy';

export function wholeNumber(min: number, max = Number.MAX_SAFE_INTEGER): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    const upTo = max === Number.MAX_SAFE_INTEGER ? '' : ` to ${max}`;
    throw new InvalidArgumentError(`Give a whole number from ${min}${upTo}.`);
  };
}

export const portNumber = wholeNumber(0, 65_535);

export function positiveNumber(text: string): number {
  if (Number.isFinite(Number(text)) && Number(text) > 0) return Number(text);
  throw new InvalidArgumentError('Give a number above 0.');
}

/** In milliseconds. A bare number is seconds, as it is for `sleep` and `timeout`. */
export function duration(text: string): number {
  try {
    return toMilliseconds(/^[\d.]+$/.test(text) ? `${text}s` : text);
  } catch (error) {
    throw new InvalidArgumentError(`${messageOf(error)}.`);
  }
}

export function positiveDuration(text: string): number {
  const milliseconds = duration(text);
  if (milliseconds >= 1 && milliseconds <= toMilliseconds('24d')) return milliseconds;
  throw new InvalidArgumentError('Give a duration from 1ms to 24d.');
}

/** For a flag that takes `a,b`, and may be repeated. */
export function nameList(text: string, earlier: string[] = []): string[] {
  const names = text.split(/[\s,]+/).filter(Boolean);
  if (names.length === 0) throw new InvalidArgumentError('Give a name, or several with commas between them.');
  return [...earlier, ...names];
}

export function jsonObject(text: string): Record<string, unknown> {
  const example = `Give a JSON object in single quotes, like '{"threshold": 4}'.`;
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw new InvalidArgumentError(`${messageOf(error)}. ${example}`);
  }
  if (typeof value !== 'object' || value === null || Array.isArray(value)) throw new InvalidArgumentError(example);
  return value as Record<string, unknown>;
}

/** Adds a command whose help ends with examples. */
export function addCommand(program: Command, name: string, description: string, examples: string[]): Command {
  const lines = examples.map((example) => `  contraflow ${example}`);
  return program
    .command(name)
    .description(description)
    .addHelpText('after', `\nExamples:\n${lines.join('\n')}`);
}

/** The command was given something that it cannot use. */
export function usageError(message: string, hint?: string): ContraflowError {
  return new ContraflowError('BAD_REQUEST', hint === undefined ? message : { message, hint });
}
