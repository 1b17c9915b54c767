/** The commands that change a workflow, or try a change. Each only edits a blueprint, and `makeChange` does the rest. */

import { ContraflowError, type Problem } from '../../base/errors.js';
import { asStored, type Code, insertService, removeService, setCode } from '../../workflow/edits.js';
import { blueprintOf, boundsOf } from '../../workflow/plan.js';
import { oneReplicaOnly } from '../../workflow/plan-operators.js';
import { named } from '../../workflow/suggest.js';
import { Replays } from '../forks/replays.js';
import { FinishedShadows, type ShadowStore, shadowService } from '../forks/shadow.js';
import type { CompiledCode } from '../modules/bundle.js';
import { planQueries } from '../modules/queries.js';
import type {
  ApplyOptions,
  ChangeOptions,
  ChangeResult,
  DeployOptions,
  HistoryEntry,
  InsertOptions,
  PromoteOptions,
  RemoveOptions,
  RollbackOptions,
  ServiceCode,
  ShadowOptions,
  ShadowReport,
  WorkflowChanges,
  WorkflowCode,
} from '../public/changes.js';
import type { BackfillOptions, Replay, ReplayOptions } from '../public/replay.js';
import { type BackfillHost, Backfills } from './backfill.js';
import { type Change, type Draft, makeChange, withEdits } from './change.js';
import { compileCode, edgesOf, mergeParams, rangeOf, readWorkflow, withFunctions } from './given-code.js';
import { compileBlueprint, propose } from './planner.js';
import { rollbackChange } from './rollback.js';
import { inheritsState, planWithVersion } from './scratch-plans.js';

export interface CommandHost extends BackfillHost {
  /** Left out: finished shadows are kept in memory. */
  readonly shadows?: ShadowStore;
}

export class ChangeCommands<Host extends CommandHost> implements WorkflowChanges {
  protected readonly replays: Replays;
  protected readonly backfills: Backfills;
  private readonly shadows: FinishedShadows;

  constructor(protected readonly run: Host) {
    this.shadows = new FinishedShadows(run.shadows);
    this.replays = new Replays(run);
    this.backfills = new Backfills(run, this.replays);
  }

  async deploy(service: string, code: ServiceCode | undefined, options: DeployOptions = {}): Promise<ChangeResult> {
    const { resetState, since, emitPast } = options;
    // From no state, the first windows and every total would overwrite right rows with parts of them.
    const corrects = since !== undefined && emitPast && !resetState;
    const keepState =
      options.keepState ?? (corrects && (await inheritsState(this.run, service, code, { ...options, since })));
    const replacement = once(async () => code && this.replacement(service, code));
    return this.changeService(service, options, {
      action: 'deploy',
      intent: `deploy service ${service}`,
      resetState: resetState || (since !== undefined && !keepState) ? [service] : [],
      edit: async (draft) => {
        const running = named('service', service, draft.blueprint.spec.services);
        const params = mergeParams(running.params, options.params);
        const compiled = await replacement();
        if (compiled) this.replaceCode(draft, service, compiled, params);
        else running.params = params;
      },
    });
  }

  async shadow(service: string, given: ServiceCode, options: ShadowOptions): Promise<ShadowReport> {
    const { run } = this;
    const { durationMs, params = {} } = options;
    if (!(durationMs > 0 && durationMs < 2 ** 31)) {
      throw new ContraflowError('BAD_REQUEST', 'a shadow must last more than 0 ms and less than 24 days');
    }
    const code = await this.replacement(service, given);
    const { ended, against } = await run.plans.exclusively(async () => {
      const running = run.plans.latest;
      const against = named('service', service, running.deployments).codeRevision;
      const blueprint = blueprintOf(running);
      const merged = mergeParams(running.spec.services[service].params, params);
      setCode(blueprint, service, this.stage(code, merged));
      const { plan } = await propose(run, running, blueprint, { preview: true });
      // It starts here, while its bundle is staged, but is awaited outside, so that other changes go on.
      return { ended: shadowService(run, running, plan, service, durationMs), against };
    });
    const report = await ended;
    const { version } = report.new;
    return { id: await this.shadows.add({ service, code, params, version, against }, run.plans.latest), ...report };
  }

  async replay(service: string, code: ServiceCode | undefined, options: ReplayOptions): Promise<Replay> {
    const planned = await planWithVersion(this.run, service, code, options);
    return this.replays.stream({ ...planned, service, diff: options.diff }, options);
  }

  async promote(service: string, options: PromoteOptions = {}): Promise<ChangeResult> {
    let { shadow } = options;
    const result = await this.change({
      ...options,
      action: 'promote',
      intent: `promote service ${service}`,
      resetState: options.resetState ? [service] : [],
      edit: (draft, { deployments, spec }) => {
        const { id, code, params } = this.shadows.choose(service, shadow, named('service', service, deployments));
        shadow = id;
        this.replaceCode(draft, service, code, mergeParams(spec.services[service].params, params));
      },
    });
    if (shadow && !options.dryRun) await this.shadows.forget(shadow);
    return result;
  }

  insert(service: string, code: ServiceCode, options: InsertOptions): Promise<ChangeResult> {
    const { params = {}, before = [], to = [], tables = [] } = options;
    const compile = once(() => compileCode(code));
    return this.changeService(service, options, {
      action: 'insert',
      intent: `add service ${service}`,
      edit: async ({ blueprint }, { spec }) => {
        for (const reader of [...before, ...to]) named('service or sink', reader, { ...spec.services, ...spec.sinks });
        const compiled = await compile();
        const { sql } = compiled.bundle;
        const settings = {
          from: sql && !options.from ? [] : edgesOf(options.from ?? []),
          replicas: rangeOf(options.replicas),
          ...(tables.length > 0 && { tables }),
        };
        const inserted = { ...settings, ...this.stage(compiled, params) };
        if (sql && before.length > 0) {
          // Those that it goes before lose the inputs that it reads, so these must be known now.
          const trial = { ...spec, services: { ...asStored(spec.services), [service]: inserted } };
          await planQueries(trial, new Map([[service, { sql, hasFunctions: true }]]));
        }
        insertService(blueprint, service, inserted, before, to);
      },
    });
  }

  remove(service: string, options: RemoveOptions = {}): Promise<ChangeResult> {
    const { subtree, bypass } = options;
    return this.change({
      ...options,
      action: 'remove',
      intent: `remove service ${service}`,
      edit({ blueprint }) {
        if (subtree && bypass) throw new ContraflowError('BAD_REQUEST', 'pass --subtree or --bypass, not both');
        named('service', service, blueprint.spec.services);
        removeService(blueprint, service, subtree ? 'subtree' : bypass ? 'bypass' : 'leaf');
      },
    });
  }

  scale(service: string, replicas: number | 'auto', options: ChangeOptions = {}): Promise<ChangeResult> {
    return this.change({
      ...options,
      action: 'scale',
      intent: `scale service ${service} to ${replicas}`,
      edit({ blueprint, file }, { bounds, deployments }) {
        const pool = named('service', service, blueprint.spec.services);
        if (deployments[service].sole && replicas !== 'auto' && replicas > 1)
          throw new ContraflowError('CHANGE_REFUSED', oneReplicaOnly(service, deployments[service]));
        const written = file.spec.services[service];
        pool.replicas = rangeOf(replicas) ?? (written ? boundsOf(written.replicas) : bounds?.[service]);
      },
    });
  }

  rollback(service: string, options: RollbackOptions = {}): Promise<ChangeResult> {
    return this.change(rollbackChange(service, options));
  }

  async apply(workflow: WorkflowCode, options: ApplyOptions = {}): Promise<ChangeResult> {
    const { run } = this;
    const { name, bundleStore, connectors } = run;
    const fileWarnings: Problem[] = [];
    const result = await this.change({
      ...options,
      action: 'apply',
      intent: 'apply the workflow file',
      async edit(draft, plan) {
        const { spec, bundles, warnings, folder = draft.file.folder } = await readWorkflow(workflow);
        if (spec.name !== name) {
          throw new ContraflowError('CHANGE_REFUSED', {
            message: `the file is for the workflow "${spec.name}", but this is "${name}"`,
            hint: 'The name says where state is stored, so a running workflow cannot change it.',
          });
        }
        for (const service of options.resetState ?? []) named('service', service, spec.services);
        connectors.check?.(spec);
        fileWarnings.push(...warnings);
        const file = await compileBlueprint(spec, bundleStore, bundles);
        // Unlike a restart, this has a trial. So a file that was refused is tried again, as another edit may mend it.
        const versions = draft.file.refused?.versions?.filter(({ withFile }) => !withFile);
        draft.blueprint = options.editsOnly
          ? await withEdits(run, { file: draft.file, plan }, file, { versions })
          : file;
        draft.file = { ...draft.file, ...file, folder };
      },
    });
    return { ...result, warnings: [...fileWarnings, ...result.warnings] };
  }

  async history({ limit }: { limit?: number } = {}): Promise<HistoryEntry[]> {
    return this.run.history.list(limit);
  }

  private async changeService(service: string, options: DeployOptions, edit: Change): Promise<ChangeResult> {
    const { since } = options;
    const change = { ...options, ...edit } as Change;
    refuseMisplaced(options);
    if (since === undefined) return this.change(change);
    if (!change.dryRun) this.run.plans.refuseIfFull?.();
    return this.backfills.change(service, change, { ...options, since });
  }

  private async change(change: Change): Promise<ChangeResult> {
    // Before its turn, since housekeeping ahead of it may be waiting for room.
    if (!change.dryRun) this.run.plans.refuseIfFull?.();
    return this.run.plans.exclusively(() => makeChange(this.run, change));
  }

  private async replacement(service: string, given: ServiceCode): Promise<CompiledCode> {
    return withFunctions(await compileCode(given), service, this.run.plans.latest, this.run.bundleStore);
  }

  /** Staged bundles are forgotten between changes, so call it within one. */
  private stage({ bundle, origin }: CompiledCode, params: Code['params']): Code {
    return { ...origin, params, bundle: this.run.bundleStore.add(bundle) };
  }

  private replaceCode(
    { blueprint, file }: Draft,
    service: string,
    code: CompiledCode,
    params: Record<string, unknown>,
  ): void {
    setCode(blueprint, service, this.stage(code, params));
    // The module was edited in place, and a restart must not take that edit for news.
    const { module } = code.origin;
    if (module !== undefined && file.spec.services[service]?.module === module)
      file.bundles[service] = blueprint.bundles[service];
  }
}

/** A backfill edits the blueprint twice, and its file may be edited in between. */
function once<T>(work: () => Promise<T>): () => Promise<T> {
  let result: Promise<T> | undefined;
  return () => {
    result ??= work();
    return result;
  };
}

function refuseMisplaced(options: BackfillOptions & { resetState?: boolean }): void {
  const stray = (['keepState', 'emitPast', 'allowOutside'] as const).find((name) => options[name]);
  if (stray && options.since === undefined) throw new ContraflowError('BAD_REQUEST', `"${stray}" needs "since"`);
  if (options.keepState && options.resetState)
    throw new ContraflowError('BAD_REQUEST', 'the state cannot be both kept and reset');
}
