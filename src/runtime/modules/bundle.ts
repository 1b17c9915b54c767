import { createHash } from 'node:crypto';
import { basename } from 'node:path';
import type { Problem } from '../../errors.js';

/** A service compiled to one CommonJS module. It requires only `contraflow`, `rxjs` and Node's own modules. */
export interface Bundle {
  /** The absolute path of the file that it was compiled from. */
  file: string;
  code: string;
  /** A source map as JSON, with absolute paths as its sources. */
  map: string;
  warnings: Problem[];
}

/** Leaves folders out, so that a project that is moved keeps its hashes. */
export function bundleHash({ file, code, map }: Bundle): string {
  const positions = /"mappings":\s*"([^"]*)"/.exec(map)?.[1];
  return createHash('sha256')
    .update(`${basename(file)}\0${code}\0${positions}`)
    .digest('hex')
    .slice(0, 32);
}
