import * as rxjs from 'rxjs';
import * as rxjsOperators from 'rxjs/operators';
import * as contraflow from '../../index.js';
import type { LoadedModule } from '../engine/program.js';
import type { Bundle } from './bundle.js';
import { loadConfined } from './confinement.js';
import { evaluateBundle } from './evaluate.js';
import { locateError } from './locate.js';
import type { Seal } from './seal.js';

const PROVIDED = { contraflow, rxjs, 'rxjs/operators': rxjsOperators };

export function loadModule(bundle: Bundle, seal?: Seal): LoadedModule {
  const evaluate = (within?: Seal): LoadedModule['definition'] => evaluateBundle(bundle, PROVIDED, within);
  return {
    definition: seal ? evaluate(seal) : loadConfined(bundle, evaluate),
    locate: (error) => locateError(error, bundle),
  };
}

/** Bundles by content hash. Each is evaluated when first asked for. */
export class ModuleCache {
  private readonly entries = new Map<string, { bundle: Bundle; module?: LoadedModule }>();

  constructor(private readonly load: (bundle: Bundle, hash: string) => LoadedModule = (bundle) => loadModule(bundle)) {}

  add(bundles: Record<string, Bundle>): void {
    for (const [hash, bundle] of Object.entries(bundles))
      if (!this.entries.has(hash)) this.entries.set(hash, { bundle });
  }

  get(hash: string): LoadedModule {
    const entry = this.entries.get(hash);
    if (!entry) throw new Error(`The bundle ${hash} was not sent to this worker`);
    entry.module ??= this.load(entry.bundle, hash);
    return entry.module;
  }

  keepOnly(hashes: string[]): void {
    for (const hash of this.entries.keys()) if (!hashes.includes(hash)) this.entries.delete(hash);
  }
}
