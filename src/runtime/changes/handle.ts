/** The handle through which the API and an embedding program reach a workflow, on one machine or in a cluster. */

import { dirname, resolve } from 'node:path';
import type { Readable } from 'node:stream';
import { ContraflowError, type Problem } from '../../base/errors.js';
import { KEY_GROUPS } from '../../base/key-groups.js';
import { textOf } from '../../sql/expression.js';
import { saveBackup } from '../../storage/backup.js';
import type { BackupInfo } from '../../storage/backup-archive.js';
import type { RawMessage } from '../../storage/entries.js';
import { type ConnectorList, connectorsOf, scratchCopyOf, withoutSecrets } from '../../workflow/connector-list.js';
import { type Diagram, diagramOf } from '../../workflow/diagram.js';
import { asStored, type Code, insertService, removeService, setCode } from '../../workflow/edits.js';
import { blueprintOf, boundsOf, type Plan, tablesOf } from '../../workflow/plan.js';
import { oneReplicaOnly } from '../../workflow/plan-operators.js';
import { edges } from '../../workflow/schema/nodes.js';
import { problemOfIssue } from '../../workflow/schema/values.js';
import { writtenEdges } from '../../workflow/schema/workflow.js';
import {
  type EdgeSpec,
  isQuery,
  type ReplicaRange,
  type ServiceSpec,
  type SourceSpec,
  type WorkflowSpec,
} from '../../workflow/spec.js';
import { named } from '../../workflow/suggest.js';
import { lastNodeOf } from '../engine/batch.js';
import { HeldTables } from '../engine/tables.js';
import { LiveQueries, ScratchBundles } from '../forks/live-queries.js';
import { FinishedShadows, type ShadowStore, shadowService } from '../forks/shadow.js';
import { loadSpec, loadWorkflow } from '../load/load-workflow.js';
import type { Bundle, BundleStore, CompiledCode } from '../modules/bundle.js';
import { compileService } from '../modules/compile.js';
import { planQueries } from '../modules/queries.js';
import type { DeadLetters } from '../observe/dead-letters.js';
import { runningCode } from '../observe/running-code.js';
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
  WorkflowCode,
} from '../public/changes.js';
import type {
  KeyState,
  LiveQuery,
  MeasuredModel,
  QueryCode,
  RequestKey,
  ScratchCopy,
  WorkflowHandle,
  WorkflowStatus,
  WorkflowViews,
} from '../public/handles.js';
import { type Change, type ChangeHost, type Draft, makeChange } from './change.js';
import { compileBlueprint, propose } from './planner.js';
import { rollbackChange } from './rollback.js';

/** A workflow as one machine or one node runs it. */
export interface HostedWorkflow extends ChangeHost {
  /** The plan whose sources run. */
  readonly plan: Plan;
  readonly letters: DeadLetters;
  readonly views: WorkflowViews;
  /** Left out: finished shadows are kept in memory. */
  readonly shadows?: ShadowStore;
  start(): Promise<void>;
  /** It may be called though the start failed, or never came. */
  stop(): Promise<void>;
  model(): MeasuredModel;
  /** The plan has a source of this name. */
  ingest(source: string, messages: RawMessage[], key?: RequestKey): Promise<void>;
  backupStream(): Promise<Readable>;
}

/** A command that changes the workflow only edits a blueprint, and `makeChange` does the rest. */
export class Handle implements WorkflowHandle {
  private readonly shadows: FinishedShadows;
  private readonly queries: LiveQueries;

  constructor(private readonly run: HostedWorkflow) {
    this.shadows = new FinishedShadows(run.shadows);
    this.queries = new LiveQueries(run);
  }

  get name(): string {
    return this.run.name;
  }

  get views(): WorkflowViews {
    return this.run.views;
  }

  status(): WorkflowStatus {
    return this.run.status();
  }

  model(): MeasuredModel {
    return this.run.model();
  }

  graph(): Diagram {
    const replicas = this.status().services.map(({ name, replicas }) => [name, replicas]);
    return diagramOf(this.run.plan.spec, Object.fromEntries(replicas));
  }

  connectors(): ConnectorList {
    return connectorsOf(this.run.plan.spec);
  }

  source(name: string): SourceSpec {
    return named('source', name, this.run.plan.spec.sources);
  }

  service(name: string): ServiceSpec {
    return named('service', name, this.run.plan.spec.services);
  }

  emitterOf(id: string): string | undefined {
    const [{ spec, ids }, node] = [this.run.plan, lastNodeOf(id)];
    return Object.keys(spec.services).find((name) => ids[name] === node);
  }

  async scratchCopy(source: string): Promise<ScratchCopy> {
    const { plans, bundleStore } = this.run;
    const { spec, deployments } = plans.latest;
    const code = Object.entries(deployments).map(async ([name, { bundle }]) => [name, await bundleStore.get(bundle)]);
    const bundles = Object.fromEntries(await Promise.all(code));
    const rows = tablesOf(plans.latest).map(async ({ id, name }) => [name, await this.rowsOf(id)]);
    const tables = Object.fromEntries(await Promise.all(rows));
    return { spec: scratchCopyOf(spec, named('source', source, spec.sources)), bundles, tables };
  }

  /** A table's rows of today, by key and with no secret. */
  private async rowsOf(id: string): Promise<Record<string, unknown>> {
    const [held, version] = [new HeldTables(), this.run.tables.latest(id)];
    held.add(id, version, await this.run.tables.changes(id, version));
    return withoutSecrets(Object.fromEntries(held.rows({ id, version })));
  }

  async ingest(source: string, messages: RawMessage[], key?: RequestKey): Promise<void> {
    this.source(source);
    await this.run.ingest(source, messages, key);
  }

  backup(file: string): Promise<BackupInfo> {
    return saveBackup(file, () => this.backupStream());
  }

  backupStream(): Promise<Readable> {
    return this.run.backupStream();
  }

  readonly tap: WorkflowHandle['tap'] = (node, listener) => this.run.probes.tap(this.run.plan, node, listener);

  sql(query: QueryCode, { params = {} }: Parameters<WorkflowHandle['sql']>[1] = {}): Promise<LiveQuery> {
    // It is no change, so it takes no turn among them, and its code never joins the workflow's.
    return this.queries.start(async (running, service) => {
      const { bundle, origin } = await compileCode(query);
      if (!bundle.sql) throw new ContraflowError('BAD_REQUEST', `${bundle.file} is not a query`);
      const [blueprint, bundleStore] = [blueprintOf(running), new ScratchBundles(this.run.bundleStore)];
      insertService(blueprint, service, { ...origin, from: [], params, bundle: bundleStore.add(bundle) }, []);
      const checker = { bundleStore, checkScheduler: this.run.checkScheduler };
      return { ...(await propose(checker, running, blueprint, { preview: true })), bundleStore };
    });
  }

  readonly code: WorkflowHandle['code'] = (service) =>
    runningCode(this.run.plans.latest, service, this.run.bundleStore);

  async state(service: string, key?: string): Promise<KeyState> {
    try {
      return await this.run.probes.state(service, key);
    } catch (error) {
      const { deployments } = this.run.plan;
      const isAboutKey = error instanceof ContraflowError && ['NOT_FOUND', 'BAD_REQUEST'].includes(error.code);
      if (!isAboutKey || !Object.hasOwn(deployments, service)) throw error;
      const hint = keyHint(await this.run.bundleStore.get(deployments[service].bundle));
      throw hint ? new ContraflowError(error.code, { ...error.problems[0], hint }) : error;
    }
  }

  readonly deadLetters: WorkflowHandle['deadLetters'] = (filter) => this.run.letters.list(filter);

  readonly retryDeadLetters: WorkflowHandle['retryDeadLetters'] = async (filter) => {
    await this.run.lifecycle.refuseIfEnding();
    return this.run.letters.retry(filter);
  };

  readonly discardDeadLetters: WorkflowHandle['discardDeadLetters'] = async (numbers) => {
    await this.run.lifecycle.refuseIfEnding();
    return this.run.letters.discard(numbers);
  };

  readonly purgeDeadLetters: WorkflowHandle['purgeDeadLetters'] = async () => {
    await this.run.lifecycle.refuseIfEnding();
    return this.run.letters.purge();
  };

  deploy(service: string, code: ServiceCode | undefined, options: DeployOptions = {}): Promise<ChangeResult> {
    return this.change({
      ...options,
      action: 'deploy',
      intent: `deploy service ${service}`,
      resetState: options.resetState ? [service] : [],
      edit: async (draft) => {
        const running = named('service', service, draft.blueprint.spec.services);
        const params = mergeParams(running.params, options.params);
        if (code) this.replaceCode(draft, service, await this.replacement(service, code), params);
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
    const { params = {}, before = [], tables = [] } = options;
    return this.change({
      ...options,
      action: 'insert',
      intent: `add service ${service}`,
      edit: async ({ blueprint }, { spec }) => {
        for (const reader of before) named('service or sink', reader, { ...spec.services, ...spec.sinks });
        const compiled = await compileCode(code);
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
        insertService(blueprint, service, inserted, before);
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
    const { name, bundleStore, connectors } = this.run;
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
        draft.blueprint = await compileBlueprint(spec, bundleStore, bundles);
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

async function compileCode(code: ServiceCode): Promise<CompiledCode> {
  const bundle =
    'bundle' in code ? code.bundle : await compileService({ ...code, module: 'file' in code ? code.file : undefined });
  const { file, sql } = bundle;
  const functions = bundle.code === '' ? undefined : file;
  if ('use' in code) return { bundle, origin: { use: code.use, ...(code.functions && { functions }) } };
  if (!sql) return { bundle, origin: { module: file } };
  return { bundle, origin: { ...(sql.file ? { module: sql.file } : { sql: sql.text }), functions } };
}

/** A query that brings no functions keeps those of the running one. */
async function withFunctions(
  code: CompiledCode,
  service: string,
  { spec, deployments }: Plan,
  store: BundleStore,
): Promise<CompiledCode> {
  const { functions } = named('service', service, spec.services);
  if (functions === undefined || code.origin.functions || !isQuery(code.origin)) return code;
  const { sql, query, ...compiled } = await store.get(deployments[service].bundle);
  return { bundle: { ...compiled, sql: code.bundle.sql }, origin: { ...code.origin, functions } };
}

/** A query's key is written nowhere, since it follows from the text. */
function keyHint({ query }: Bundle): string | undefined {
  const [parts = []] = Object.values(query?.key ?? {});
  const names = parts.map((part) => textOf(part));
  if (names.length < 2) return names[0] && `Its key is ${names[0]}.`;
  return `Its key is a JSON list of texts with no spaces between them: ${JSON.stringify(names)}.`;
}

function rangeOf(replicas: number | ReplicaRange | 'auto' | undefined): ReplicaRange | undefined {
  if (replicas === undefined || replicas === 'auto') return undefined;
  const { min, max } = typeof replicas === 'object' ? replicas : { min: replicas, max: replicas };
  if (Number.isInteger(min) && Number.isInteger(max) && min >= 1 && min <= max && max <= KEY_GROUPS)
    return { min, max };
  const given = typeof replicas === 'object' ? `${min} to ${max}` : replicas;
  throw new ContraflowError('BAD_REQUEST', `replicas must be "auto" or from 1 to ${KEY_GROUPS}, not ${given}`);
}

/** What is given replaces the param of that name, whole, and `null` unsets it. */
function mergeParams(running: Code['params'], given: Code['params'] = {}): Code['params'] {
  const set = Object.entries(given).filter(([, value]) => value !== undefined);
  const merged = Object.entries({ ...running, ...Object.fromEntries(set) });
  return Object.fromEntries(merged.filter(([name]) => given[name] !== null));
}

function edgesOf(from: (string | EdgeSpec)[]): EdgeSpec[] {
  if (from.length === 0) throw new ContraflowError('BAD_REQUEST', 'a service needs at least one input');
  const { data, error } = edges.safeParse(writtenEdges(from));
  if (data) return data;
  const problems = error.issues.map((issue) => problemOfIssue({ ...issue, path: ['from', ...issue.path] }, 'from'));
  throw new ContraflowError('BAD_REQUEST', problems);
}

interface ReadWorkflow {
  spec: WorkflowSpec;
  bundles?: Record<string, Bundle>;
  folder?: string;
  warnings: Problem[];
}

async function readWorkflow(code: WorkflowCode): Promise<ReadWorkflow> {
  if ('spec' in code) return { spec: await loadSpec(code.spec), bundles: code.bundles, warnings: [] };
  const { spec, warnings } = await loadWorkflow(code.file);
  return { spec, warnings, folder: dirname(resolve(code.file)) };
}
