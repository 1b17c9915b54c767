import { isDeepStrictEqual } from 'node:util';
import type { Batch } from '../engine/batch.js';
import type { KeyComparison } from './trial-protocol.js';
import type { Version } from './trial-version.js';

/** Undefined if the record feeds a broadcast state, or has no key. */
export function keyOfRow({ program, pulse, side }: Version, batch: Batch, row: number): string | undefined {
  if (!program.keyed) return undefined;
  pulse.beat(side);
  try {
    const [record, input] = [batch.values[row], batch.inputOf(row)];
    return program.broadcastOf(record, input) ? undefined : program.keyOf(record, input);
  } catch {
    return undefined;
  }
}

export function compareKeys(old: Version, next: Version, sample: Batch, inputs: string[]): KeyComparison {
  const text = keyText(next);
  const paramsMatter = /\bparams\b/.test(text) && !isDeepStrictEqual(old.program.params, next.program.params);
  const comparison: KeyComparison = { compared: 0, sameText: text === keyText(old), paramsMatter };
  for (let row = 0; row < sample.length && !comparison.changed; row++) {
    if (!inputs.includes(sample.inputOf(row))) continue;
    const [before, after] = [keyOfRow(old, sample, row), keyOfRow(next, sample, row)];
    if (before === undefined || after === undefined) continue;
    comparison.compared++;
    if (before !== after) comparison.changed = { old: before, new: after };
  }
  return comparison;
}

/** Leaves out the name of the record's parameter, which the compiler may change. */
function keyText({ program }: Version): string {
  const text = String(program.definition.key);
  const name = /^[^(]*\((\w+)[,)]/.exec(text)?.[1];
  return (name ? text.replace(new RegExp(`(?<![\\w.$"'])${name}\\b`, 'g'), '#') : text).replace(/\n\s*/g, '');
}
