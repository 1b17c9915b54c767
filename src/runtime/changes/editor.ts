import { ContraflowError, type Problem } from '../../base/errors.js';
import { insertService, removeService, setCode } from '../../workflow/edits.js';
import { named } from '../../workflow/named.js';
import { blueprintOf, boundsOf } from '../../workflow/plan.js';
import { FinishedShadows, shadowService } from '../forks/index.js';
import { type Change, type Draft, makeChange } from './change.js';
import type { ChangeHost } from './change-host.js';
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
} from './change-types.js';
import { compileBlueprint, propose } from './planner.js';
import { type CompiledCode, compileCode, edgesOf, mergeParams, rangeOf, readWorkflow, shelve } from './requests.js';
import { rollbackChange } from './roll-back.js';

/** Every command edits a blueprint. They share one validation and one switch. */
export class Editor<Host extends ChangeHost> implements WorkflowChanges {
  constructor(
    protected readonly run: Host,
    private readonly shadows: FinishedShadows = new FinishedShadows(),
  ) {}

  deploy(service: string, code: ServiceCode | undefined, options: DeployOptions = {}): Promise<ChangeResult> {
    return this.change({
      ...options,
      action: 'deploy',
      intent: `deploy service ${service}`,
      resetState: options.resetState ? [service] : [],
      edit: async (draft) => {
        const running = named('service', service, draft.blueprint.spec.services);
        const params = mergeParams(running.params, options.params);
        if (code) this.replaceCode(draft, service, await compileCode(code), params);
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
    const code = await compileCode(given);
    const { ended, against } = await run.exclusively(async () => {
      const running = run.plans.latest;
      const against = named('service', service, running.deployments).codeRevision;
      const blueprint = blueprintOf(running);
      setCode(blueprint, service, shelve(run.shelf, code, mergeParams(running.spec.services[service].params, params)));
      const { plan } = await propose(running, blueprint, run.shelf, { preview: true });
      // Started here, while its bundle is on the shelf, but awaited outside, so that other changes go on.
      return { ended: shadowService(run, running, plan, service, durationMs), against };
    });
    const report = await ended;
    const { version } = report.new;
    return { id: await this.shadows.add({ service, code, params, version, against }, run.plans.latest), ...report };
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
    const { params = {}, before = [] } = options;
    return this.change({
      ...options,
      action: 'insert',
      intent: `add service ${service}`,
      edit: async ({ blueprint }, { spec }) => {
        for (const reader of before) named('service or sink', reader, { ...spec.services, ...spec.sinks });
        const settings = { from: edgesOf(options.from), replicas: rangeOf(options.replicas) };
        const compiled = shelve(this.run.shelf, await compileCode(code), params);
        insertService(blueprint, service, { ...settings, ...compiled }, before);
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
      edit({ blueprint, file }, { bounds }) {
        const pool = named('service', service, blueprint.spec.services);
        const written = file.spec.services[service];
        pool.replicas = rangeOf(replicas) ?? (written ? boundsOf(written.replicas) : bounds?.[service]);
      },
    });
  }

  rollback(service: string, options: RollbackOptions = {}): Promise<ChangeResult> {
    return this.change(rollbackChange(service, options));
  }

  async apply(workflow: WorkflowCode, options: ApplyOptions = {}): Promise<ChangeResult> {
    const { name, shelf, connectors } = this.run;
    const fileWarnings: Problem[] = [];
    const result = await this.change({
      ...options,
      action: 'apply',
      intent: 'apply the workflow file',
      async edit(draft) {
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
        draft.blueprint = await compileBlueprint(spec, shelf, bundles);
        draft.file = { ...draft.file, ...draft.blueprint, folder };
      },
    });
    return { ...result, warnings: [...fileWarnings, ...result.warnings] };
  }

  async history({ limit }: { limit?: number } = {}): Promise<HistoryEntry[]> {
    return this.run.history.list(limit);
  }

  private async change(change: Change): Promise<ChangeResult> {
    // Before its turn, since housekeeping ahead of it may be waiting for room.
    if (!change.dryRun) this.run.refuseIfDiskFull('Nothing was changed');
    return this.run.exclusively(() => makeChange(this.run, change));
  }

  private replaceCode(
    { blueprint, file }: Draft,
    service: string,
    code: CompiledCode,
    params: Record<string, unknown>,
  ): void {
    setCode(blueprint, service, shelve(this.run.shelf, code, params));
    // The module was edited in place, and a restart must not take that edit for news.
    if (file.spec.services[service]?.module === code.bundle.file) file.bundles[service] = blueprint.bundles[service];
  }
}
