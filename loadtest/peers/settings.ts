/** Environment variables that shorten or narrow a benchmark. Lists are separated by commas. */
import assert from 'node:assert/strict';
import type { Engine } from './rig.js';

export function numbers(variable: string, fallback: number[]): number[] {
  const values = process.env[variable]?.split(',').map(Number) ?? fallback;
  const valid = values.every((value) => value > 0 && Number.isFinite(value));
  assert.ok(valid, `${variable} takes numbers above 0, not "${process.env[variable]}"`);
  return values;
}

export const number = (variable: string, fallback: number): number => numbers(variable, [fallback])[0];

export function chosen<Name extends string>(variable: string, known: Name[]): Name[] {
  const asked = process.env[variable]?.split(',') ?? known;
  const unknown = asked.find((name) => !known.includes(name as Name));
  assert.ok(unknown === undefined, `${variable} has no "${unknown}". Choose from: ${known.join(', ')}.`);
  return asked as Name[];
}

/** All of them, or those that BENCH_ENGINES names. */
export function chosenEngines(engines: Engine[]): Engine[] {
  const names = chosen(
    'BENCH_ENGINES',
    engines.map(({ name }) => name),
  );
  return engines.filter(({ name }) => names.includes(name));
}
