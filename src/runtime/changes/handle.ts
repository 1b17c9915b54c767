/** The handle through which the API and an embedding program reach a workflow, on one machine or in a cluster. */

import type { Readable } from 'node:stream';
import { ContraflowError } from '../../base/errors.js';
import { textOf } from '../../sql/expression.js';
import { saveBackup } from '../../storage/backup.js';
import type { BackupInfo } from '../../storage/backup-archive.js';
import type { RawMessage } from '../../storage/entries.js';
import { type ConnectorList, connectorsOf, scratchCopyOf, withoutSecrets } from '../../workflow/connector-list.js';
import { type Diagram, diagramOf } from '../../workflow/diagram.js';
import { type Plan, tablesOf } from '../../workflow/plan.js';
import type { ServiceSpec, SourceSpec } from '../../workflow/spec.js';
import { named } from '../../workflow/suggest.js';
import { lastNodeOf } from '../engine/batch.js';
import { HeldTables } from '../engine/tables.js';
import { LiveQueries, nameForQuery } from '../forks/live-queries.js';
import type { Bundle } from '../modules/bundle.js';
import { runningCode } from '../observe/running-code.js';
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
import type { Replay, ReplayOptions } from '../public/replay.js';
import { ChangeCommands, type CommandHost } from './commands.js';
import { planWithQuery } from './scratch-plans.js';

/** A workflow as one machine or one node runs it. */
export interface HostedWorkflow extends CommandHost {
  /** The plan whose sources run. */
  readonly plan: Plan;
  readonly views: WorkflowViews;
  start(): Promise<void>;
  /** It may be called though the start failed, or never came. */
  stop(): Promise<void>;
  model(): MeasuredModel;
  /** The plan has a source of this name. */
  ingest(source: string, messages: RawMessage[], key?: RequestKey): Promise<void>;
  backupStream(): Promise<Readable>;
}

export class Handle extends ChangeCommands<HostedWorkflow> implements WorkflowHandle {
  private readonly queries = new LiveQueries(this.run);

  get name(): string {
    return this.run.name;
  }

  get views(): WorkflowViews {
    return this.run.views;
  }

  status(): WorkflowStatus {
    const [status, history, backfills] = [this.run.status(), this.run.journalHistory.status, this.backfills.statuses];
    return {
      ...status,
      storage: { ...status.storage, ...(history && { history }) },
      ...(backfills.length > 0 && { backfills }),
    };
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

  sql(query: QueryCode, options: ReplayOptions): Promise<Replay>;
  sql(query: QueryCode, options?: Pick<ReplayOptions, 'params'>): Promise<LiveQuery>;
  async sql(query: QueryCode, { since, ...options }: Partial<ReplayOptions> = {}): Promise<LiveQuery | Replay> {
    const { run } = this;
    if (since === undefined)
      return this.queries.start((running, service) => planWithQuery(run, running, service, query, options));
    const running = run.plans.latest;
    const service = nameForQuery(running);
    const planned = await planWithQuery(run, running, service, query, { ...options, inputEnds: true });
    return this.replays.stream({ ...planned, service }, { ...options, since }, true);
  }

  readonly code: WorkflowHandle['code'] = (service, options) =>
    runningCode(this.run.plans.latest, service, this.run.bundleStore, options?.previous);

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

  readonly discardDeadLetters: WorkflowHandle['discardDeadLetters'] = async (which) => {
    await this.run.lifecycle.refuseIfEnding();
    return this.run.letters.discard(which);
  };

  readonly purgeDeadLetters: WorkflowHandle['purgeDeadLetters'] = async () => {
    await this.run.lifecycle.refuseIfEnding();
    return this.run.letters.purge();
  };
}

/** A query's key is written nowhere, since it follows from the text. */
function keyHint({ query }: Bundle): string | undefined {
  const [parts = []] = Object.values(query?.key ?? {});
  const names = parts.map((part) => textOf(part));
  if (names.length < 2) return names[0] && `Its key is ${names[0]}.`;
  return `Its key is a JSON list of texts with no spaces between them: ${JSON.stringify(names)}.`;
}
