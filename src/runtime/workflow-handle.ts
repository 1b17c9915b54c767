import { ContraflowError, formatProblem } from '../errors.js';
import type { RawMessage } from '../storage/entries.js';
import { type Blueprint, blueprintOf } from '../workflow/plan.js';
import { diffPlans } from '../workflow/plan-diff.js';
import type { PlanChoices } from '../workflow/plan-next.js';
import type { SourceSpec } from '../workflow/spec.js';
import { propose } from './changes/planner.js';
import { KEY_GROUPS } from './engine/key-groups.js';
import type { ChangeResult, DeployOptions, ServiceCode, WorkflowHandle, WorkflowStatus } from './handles.js';
import { compileService } from './modules/compile.js';
import { named } from './named.js';
import type { StoredPlan } from './plan-log.js';
import type { WorkflowRun } from './workflow-run.js';

/** Every command edits a blueprint. They share one validation and one switch. */
export class LiveWorkflow implements WorkflowHandle {
  readonly name: string;

  constructor(private readonly run: WorkflowRun) {
    this.name = run.name;
  }

  status(): WorkflowStatus {
    return this.run.status();
  }

  source(name: string): SourceSpec {
    return named('source', name, this.run.plans.latest.spec.sources);
  }

  async ingest(source: string, messages: RawMessage[]): Promise<void> {
    this.source(source);
    await this.run.intake.ingest(this.run.plans.latest.ids[source], messages);
  }

  async deploy(service: string, code: ServiceCode, options: DeployOptions = {}): Promise<ChangeResult> {
    const bundle = 'bundle' in code ? code.bundle : await compileService(code);
    return this.change({ resetState: options.resetState ? [service] : [] }, ({ spec, bundles }, file) => {
      const { from, replicas, params } = named('service', service, spec.services);
      const origin = 'use' in code ? { use: code.use } : { module: bundle.file };
      spec.services[service] = { from, replicas, params: options.params ?? params, ...origin };
      bundles[service] = this.run.shelf.add(bundle);
      // The module was edited in place, and a restart must not take that edit for news.
      if (file.spec.services[service]?.module === bundle.file) file.bundles[service] = bundles[service];
    });
  }

  async scale(service: string, replicas: number | 'auto'): Promise<ChangeResult> {
    if (replicas !== 'auto' && !(Number.isInteger(replicas) && replicas >= 1 && replicas <= KEY_GROUPS)) {
      throw new ContraflowError('BAD_REQUEST', `replicas must be "auto" or from 1 to ${KEY_GROUPS}, not ${replicas}`);
    }
    return this.change({}, ({ spec }) => {
      named('service', service, spec.services).replicas =
        replicas === 'auto' ? undefined : { min: replicas, max: replicas };
    });
  }

  private change(choices: PlanChoices, edit: (blueprint: Blueprint, file: Blueprint) => void): Promise<ChangeResult> {
    const { run } = this;
    return run.exclusively(async () => {
      const previous = run.plans.last as StoredPlan;
      const blueprint = blueprintOf(previous.plan);
      const file = structuredClone(previous.file);
      edit(blueprint, file);
      const { plan, warnings } = await propose(previous.plan, blueprint, run.shelf, choices);
      const seq = await run.switchTo({ plan, file });
      const summary = diffPlans(previous.plan, plan);
      for (const line of summary) run.log.info({ revision: plan.revision, seq }, line);
      for (const warning of warnings) run.log.warn({}, formatProblem(warning));
      return {
        revision: plan.revision,
        seq,
        summary,
        pausedMs: Math.round(run.coordinator.pausedMs * 10) / 10,
        warnings,
      };
    });
  }
}
