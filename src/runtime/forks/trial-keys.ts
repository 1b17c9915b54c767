import { isDeepStrictEqual } from 'node:util';
import type { Params } from '../../operators/service.js';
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
  const [before, after] = [old, next].map(({ program }) => paramsReadBy(text, program.params));
  const paramsMatter = !isDeepStrictEqual(before, after);
  const comparison: KeyComparison = { compared: 0, sameText: text === keyText(old), paramsMatter };
  for (let row = 0; row < sample.length && !comparison.changed; row++) {
    if (!inputs.includes(sample.inputOf(row))) continue;
    const [was, is] = [keyOfRow(old, sample, row), keyOfRow(next, sample, row)];
    if (was === undefined || is === undefined) continue;
    comparison.compared++;
    if (was !== is) comparison.changed = { old: was, new: is };
  }
  return comparison;
}

/** Each that the text names as `params.NAME`, or all of them where it passes them on. */
function paramsReadBy(text: string, params: Params): unknown[] {
  // The function's own `{ params }` is no use of them.
  const uses = text.replace(/^([^)]*)\bparams\b(?!:)/, '$1').matchAll(/\bparams\b(?:\.(\w+))?/g);
  return [...uses].map(([, name]) => (name === undefined ? params : params[name]));
}

/** Leaves out the name of the record's parameter, which the compiler may change. */
function keyText({ program }: Version): string {
  const text = String(program.definition.key);
  const name = /^[^(]*\((\w+)[,)]/.exec(text)?.[1];
  return (name ? text.replace(new RegExp(`(?<![\\w.$"'])${name}\\b`, 'g'), '#') : text).replace(/\n\s*/g, '');
}
