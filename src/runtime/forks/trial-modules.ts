/** The rule: on a spare worker, a module is loaded sealed until it is known to have `trial: true`. */
import type { Params } from '../../operators/service.js';
import type { LoadedModule } from '../engine/program.js';
import type { Bundle } from '../modules/bundle.js';
import { findInCode, placeInCode } from '../modules/locate.js';
import { inspectService, loadModule } from '../modules/module-cache.js';
import { sealOf } from '../modules/seal.js';
import type { NotTried } from '../public/changes.js';
import {
  type Halt,
  type Halting,
  OPT_IN_HINT,
  type SealedInspection,
  type Side,
  type TrialSetup,
} from './trial-protocol.js';

/** A top level that needs real answers gives no definition while it is sealed, which leaves only its text. */
function optsIn(bundle: Bundle, module: LoadedModule | undefined): boolean {
  return module ? module.definition.trial === true : findInCode(bundle, /\btrial: true\b/) !== undefined;
}

export function inspectSealed(name: string, bundle: Bundle, params: Params): SealedInspection {
  const found: Partial<SealedInspection> = {};
  let module: LoadedModule | undefined;
  const seal = sealOf(bundle);
  seal.onNextReach((reach) => {
    found.reach = reach;
  });
  try {
    found.description = inspectService(name, bundle, params, () => {
      module = loadModule(bundle, seal);
      return module;
    });
  } catch (error) {
    if (!found.reach) throw error;
  }
  return { ...found, optedIn: optsIn(bundle, module) };
}

/** Loads the modules of one trial, and halts it when one of them may not go on. */
export class TrialModules {
  private readonly sealed = new Set<string>();
  private readonly optedIn: string[] = [];
  private notTried: NotTried[] = [];
  private onHalt = (): void => {};

  constructor(private readonly setup: TrialSetup) {}

  /** The new version comes first, since without it there is nothing to try again. */
  get halt(): Halt | undefined {
    const { optedIn, notTried } = this;
    return optedIn.length > 0 ? { optedIn } : (notTried.find(({ side }) => side === 'new') ?? notTried[0]);
  }

  readonly load = (bundle: Bundle, hash: string): LoadedModule => {
    if (this.setup.unsealed.includes(hash)) return loadModule(bundle);
    let module: LoadedModule | undefined;
    this.sealed.add(hash);
    this.listen(hash);
    try {
      module = loadModule(bundle, sealOf(bundle));
      return module;
    } finally {
      if (optsIn(bundle, module)) {
        this.optedIn.push(hash);
        this.onHalt();
      }
    }
  };

  optOut(side: Side, bundle: Bundle): void {
    this.notTried.push({ side, reason: 'it has `trial: false`', place: placeInCode(bundle, /\btrial:/) });
  }

  /** From here on, only what the modules do next counts. */
  forgetLoading(): void {
    this.notTried = [];
    for (const hash of this.sealed) this.listen(hash);
  }

  /** Whatever came of work that was halted, it ran on stand-ins, and it may never end. */
  async unlessHalted<T>(work: () => T | Promise<T>): Promise<Halting<T>> {
    try {
      const result = await new Promise<T | undefined>((resolve, reject) => {
        this.onHalt = () => resolve(undefined);
        Promise.resolve(this.halt ? undefined : work()).then(resolve, reject);
      });
      return this.halt ? { halt: this.halt } : { result: result as T };
    } catch (error) {
      if (!this.halt) throw error;
      return { halt: this.halt };
    }
  }

  private listen(hash: string): void {
    const { bundles, old } = this.setup;
    // If both use the bundle, the trial without the running version shows whether the new one reaches out too.
    const side = old && [old, ...old.migrations].some(({ bundle }) => bundle === hash) ? 'old' : 'new';
    sealOf(bundles[hash]).onNextReach(({ what, place }) => {
      this.notTried.push({ side, reason: `it ${what}`, place, hint: OPT_IN_HINT });
      this.onHalt();
    });
  }
}
