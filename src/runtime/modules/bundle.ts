import { createHash } from 'node:crypto';
import { basename } from 'node:path';
import { ContraflowError, type Problem } from '../../base/errors.js';
import { inMib, MAX_BUNDLE_BYTES } from '../../base/limits.js';

/** A service compiled to one CommonJS module. It requires only `contraflow`, `rxjs` and Node's own modules. */
export interface Bundle {
  /** The absolute path of the file that it was compiled from. */
  file: string;
  code: string;
  /** A source map as JSON, with absolute paths as its sources. */
  map: string;
  warnings: Problem[];
}

export function checkBundleSize({ file, code, map }: Omit<Bundle, 'warnings'>): void {
  if (Buffer.byteLength(code) + Buffer.byteLength(map) <= MAX_BUNDLE_BYTES) return;
  throw new ContraflowError('MODULE_INVALID', {
    message: `the service and its imports come to more than the limit of ${inMib(MAX_BUNDLE_BYTES)}`,
    place: { file },
    hint: 'Pass large tables as params with $file, or read them from disk, in place of importing them.',
  });
}

/** Leaves folders out, so that a project that is moved keeps its hashes. */
export function bundleHash({ file, code, map }: Bundle): string {
  const positions = /"mappings":\s*"([^"]*)"/.exec(map)?.[1];
  return createHash('sha256')
    .update(`${basename(file)}\0${code}\0${positions}`)
    .digest('hex')
    .slice(0, 32);
}
