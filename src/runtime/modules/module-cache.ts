/** Loads services with the runtime's own copies of their packages, keeps them by hash, and describes them for a plan. */
import { ContraflowError, messageOf, type Place, type Problem } from '../../base/errors.js';
import * as contraflow from '../../index.js';
import { rxjs, rxjsOperators } from '../../operators/rxjs/index.js';
import { ParamError } from '../../operators/service.js';
import type { SettingProblem } from '../../workflow/graph.js';
import type { ServiceDescription } from '../../workflow/plan.js';
import type { ServiceSpec } from '../../workflow/spec.js';
import { type LoadedModule, Program } from '../engine/program.js';
import { BY_HAND } from '../engine/replica.js';
import { Runner } from '../engine/runner.js';
import { ServiceTables } from '../engine/tables.js';
import { HAND_MADE } from '../subscription/graph.js';
import type { Bundle } from './bundle.js';
import { codeHints } from './code-hints.js';
import { evaluateBundle } from './evaluate.js';
import { isBuiltIn } from './find-file.js';
import { findInCode, locateError } from './locate.js';
import { loadConfined, type Seal } from './seal.js';

const PROVIDED = { contraflow, rxjs, 'rxjs/operators': rxjsOperators };
const SIGNS: [problem: string, signs: RegExp[]][] = [
  [HAND_MADE, [/\bnew [\w.]*(Observable|Subject)\b|\bObservable\.create\b/, /\bpipeline\b/]],
  [BY_HAND, [/\.subscribe\(/, /\bpipeline\b/]],
];

export function loadModule(bundle: Bundle, seal?: Seal): LoadedModule {
  const evaluate = (within?: Seal): LoadedModule['definition'] => evaluateBundle(bundle, PROVIDED, within);
  return {
    definition: seal ? evaluate(seal) : loadConfined(bundle, evaluate),
    hints: codeHints(bundle.code),
    locate: (error) => locate(error, bundle),
  };
}

/** The runtime finds a hand-made Observable only by what it does, so that error's stack has no line of the service. */
function locate(error: unknown, bundle: Bundle): Place | undefined {
  const [, signs] = SIGNS.find(([problem]) => messageOf(error).includes(problem)) ?? [];
  return locateError(error, bundle) ?? (signs && findInCode(bundle, ...signs));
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

export function describeRunner({
  program,
  concurrency,
  retries,
  states,
  operators,
  callbacks,
}: Runner): ServiceDescription {
  const { version, keyed, definition } = program;
  const [migrates, reverts] = [definition.migrate, definition.revert].map((byState) => Object.keys(byState ?? {}));
  const sole = keyed && definition.key === undefined;
  const repeatable = program.hints.isolated === true && concurrency === 0 && !definition.untracked;
  return {
    version,
    keyed,
    ...(sole && { sole }),
    concurrency,
    ...(retries && { retries }),
    repeatable,
    states,
    operators,
    callbacks,
    migrates,
    reverts,
  };
}

/** What the workflow gives a service's code. */
export type ServiceSettings = Pick<ServiceSpec, 'params' | 'tables'>;

/** Loads a service and builds its pipeline once, to learn what the plan must know of it. */
export function inspectService(
  name: string,
  bundle: Bundle,
  { params, tables }: ServiceSettings,
  load = (): LoadedModule => loadModule(bundle),
): ServiceDescription {
  try {
    const program = Object.assign(new Program(name, load(), params), { tables: new ServiceTables(tables) });
    return describeRunner(new Runner(program, () => {}).refuseHandMade());
  } catch (error) {
    if (error instanceof ContraflowError) throw error;
    throw new ContraflowError('MODULE_INVALID', problemsOf(error, name, bundle));
  }
}

/** A built-in can fail to load only for its params, and a line of its source would not help. */
function problemsOf(error: unknown, service: string, bundle: Bundle): SettingProblem[] {
  const builtIn = isBuiltIn(bundle.file);
  const inModule = builtIn ? {} : { place: locate(error, bundle) ?? { file: bundle.file } };
  const problem = (cause: string): Problem => ({ message: `the service "${service}": ${cause}`, ...inModule });
  const params = ['services', service, 'params'];
  if (error instanceof ParamError) {
    return error.faults.map(({ name, message }) => ({ ...problem(message), setting: [...params, name] }));
  }
  return [{ ...problem(messageOf(error)), ...(builtIn && { setting: params }) }];
}
