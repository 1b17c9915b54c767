import { createHash } from 'node:crypto';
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

export function bundleHash({ file, code, map }: Bundle): string {
  return createHash('sha256').update(`${file}\0${code}\0${map}`).digest('hex').slice(0, 32);
}
