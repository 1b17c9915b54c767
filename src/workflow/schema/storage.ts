import { BYTES_IN } from '../../base/sizes.js';
import { isRecord } from '../field-reader.js';
import type { Budget, StorageSpec } from '../spec.js';
import { choose, mapping, oneOf, positiveDuration, type Schema, scalar } from './values.js';

const SMALLEST = 64_000;

const size = scalar('a size such as 500MB or 2GB', (value, refuse) => {
  if (Number(value) > 0) return refuse('needs a unit', `Write ${value}MB for megabytes or ${value}GB for gigabytes.`);
  const [, number, unit] = /^\s*(\d+(?:\.\d+)?)\s*([kmgt]i?)?b?\s*$/.exec(value.toLowerCase()) ?? [];
  if (number === undefined) return undefined;
  const bytes = Math.round(Number(number) * (BYTES_IN[unit] ?? 1));
  if (!Number.isSafeInteger(bytes)) return refuse('is too large', 'The most is 9000TB.');
  return bytes >= SMALLEST ? bytes : refuse('is too small', 'The least is 64kB.');
});

/** A size alone stands for a map with that size. */
function budget(defaultSize: string, policy: Budget['whenFull']): Schema<Budget> {
  const whole = mapping({
    size: size.prefault(defaultSize),
    whenFull: oneOf([...new Set<Budget['whenFull']>(['push-back', 'drop-oldest', policy])]).default(policy),
  });
  const short = size.transform((bytes): Budget => ({ size: bytes, whenFull: policy }));
  return choose([short, whole], (input) => (isRecord(input) ? whole : short)).prefault({});
}

export const storage: Schema<StorageSpec> = mapping({
  journal: budget('4GB', 'push-back'),
  outbox: budget('4GB', 'push-back'),
  deadLetters: budget('4GB', 'drop-unreadable'),
  bundles: size.prefault('500MB'),
  syncInterval: positiveDuration('8ms', '250ms').prefault('8ms'),
});
