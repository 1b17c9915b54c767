/** Loads services with the runtime's own copies of their packages, keeps them by hash, and describes them for a plan. */
import { ContraflowError, messageOf, type Place, type Problem } from '../../base/errors.js';
import { hash32 } from '../../base/key-groups.js';
import * as contraflow from '../../index.js';
import { rxjs, rxjsOperators } from '../../operators/rxjs/index.js';
import { ParamError } from '../../operators/service.js';
import { QueryError } from '../../sql/expression.js';
import { accumulatorsOf, serviceOf } from '../../sql/run/service.js';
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
import { evaluateBundle, runBundle } from './evaluate.js';
import { isBuiltIn } from './find-file.js';
import { findInCode, locateError } from './locate.js';
import { placeInQuery } from './queries.js';
import { loadConfined, type Seal } from './seal.js';

const PROVIDED = { contraflow, rxjs, 'rxjs/operators': rxjsOperators };
const SIGNS: [problem: string, signs: RegExp[]][] = [
  [HAND_MADE, [/\bnew [\w.]*(Observable|Subject)\b|\bObservable\.create\b/, /\bpipeline\b/]],
  [BY_HAND, [/\.subscribe\(/, /\bpipeline\b/]],
];

export function loadModule(bundle: Bundle, seal?: Seal): LoadedModule {
  const { query } = bundle;
  const evaluate = (within?: Seal): LoadedModule['definition'] =>
    query
      ? serviceOf(query, runBundle(bundle, PROVIDED, within) ?? {}, versionOfQuery(bundle))
      : evaluateBundle(bundle, PROVIDED, within);
  return {
    definition: seal ? evaluate(seal) : loadConfined(bundle, evaluate),
    hints: codeHints(bundle.code),
    locate: (error, service) => locate(error, bundle, service),
    query,
  };
}

/** A query has no number of its own. */
function versionOfQuery({ sql, code }: Bundle): string {
  return sql
    ? `${hash32(sql.text.trim() + code)
        .toString(16)
        .padStart(8, '0')
        .slice(0, 6)}`
    : '1';
}

/** The runtime finds a hand-made Observable only by what it does, so that error's stack has no line of the service. */
function locate(error: unknown, bundle: Bundle, service: string): Place | undefined {
  if (error instanceof QueryError && bundle.sql)
    return locateError(error, bundle) ?? placeInQuery(bundle.sql, service, error.at ?? 0);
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
  const { version, keyed, definition, query } = program;
  const [migrates, reverts] = [definition.migrate, definition.revert].map((byState) => Object.keys(byState ?? {}));
  const sole = keyed && (query ? Object.keys(query.key).length === 0 : definition.key === undefined);
  const repeatable = program.hints.isolated === true && concurrency === 0 && !definition.untracked;
  return {
    version,
    keyed,
    ...(sole && { sole }),
    concurrency,
    ...(retries && { retries }),
    repeatable,
    states,
    // A query does not name its states, so a version that drops one is refused, as it is for an RxJS operator's.
    operators: query ? states : operators,
    ...(query && { accumulators: accumulatorsOf(query) }),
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
  const inModule = builtIn ? {} : { place: locate(error, bundle, service) ?? { file: bundle.file } };
  const problem = (cause: string): Problem => ({ message: `the service "${service}": ${cause}`, ...inModule });
  const params = ['services', service, 'params'];
  if (error instanceof ParamError) {
    return error.faults.map(({ name, message }) => ({ ...problem(message), setting: [...params, name] }));
  }
  const hint = error instanceof QueryError ? error.hint : undefined;
  return [{ ...problem(messageOf(error)), ...(hint && { hint }), ...(builtIn && { setting: params }) }];
}
