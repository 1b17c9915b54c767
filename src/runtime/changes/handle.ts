/** The handle through which the API and an embedding program reach a workflow, on one machine or in a cluster. */

import type { Readable } from 'node:stream';
import { saveBackup } from '../../storage/backup.js';
import type { BackupInfo } from '../../storage/backup-archive.js';
import type { RawMessage } from '../../storage/entries.js';
import { type ConnectorList, connectorsOf } from '../../workflow/connector-list.js';
import { type Diagram, diagramOf } from '../../workflow/diagram.js';
import type { Plan } from '../../workflow/plan.js';
import { scratchCopyOf } from '../../workflow/scratch-copy.js';
import type { SourceSpec } from '../../workflow/spec.js';
import { named } from '../../workflow/suggest.js';
import type { ShadowStore } from '../forks/finished-shadows.js';
import type { DeadLetters } from '../observe/dead-letters.js';
import type { MeasuredModel, RequestKey, ScratchCopy, WorkflowHandle, WorkflowStatus } from '../public/handles.js';
import type { ChangeHost } from './change.js';
import { Editor } from './editor.js';

/** A workflow as one machine or one node runs it. */
export interface HostedWorkflow extends ChangeHost {
  /** The plan whose sources run. */
  readonly plan: Plan;
  readonly letters: DeadLetters;
  readonly shadows?: ShadowStore;
  start(): Promise<void>;
  /** It may be called though the start failed, or never came. */
  stop(): Promise<void>;
  model(): MeasuredModel;
  /** The plan has a source of this name. */
  ingest(source: string, messages: RawMessage[], key?: RequestKey): Promise<void>;
  backupStream(): Promise<Readable>;
}

export class Handle extends Editor implements WorkflowHandle {
  constructor(private readonly workflow: HostedWorkflow) {
    super(workflow, workflow.shadows);
  }

  get name(): string {
    return this.workflow.name;
  }

  status(): WorkflowStatus {
    return this.workflow.status();
  }

  model(): MeasuredModel {
    return this.workflow.model();
  }

  graph(): Diagram {
    const replicas = this.status().services.map(({ name, replicas }) => [name, replicas]);
    return diagramOf(this.workflow.plan.spec, Object.fromEntries(replicas));
  }

  connectors(): ConnectorList {
    return connectorsOf(this.workflow.plan.spec);
  }

  source(name: string): SourceSpec {
    return named('source', name, this.workflow.plan.spec.sources);
  }

  async scratchCopy(source: string): Promise<ScratchCopy> {
    const { plans, bundleStore } = this.workflow;
    const { spec, deployments } = plans.latest;
    const code = Object.entries(deployments).map(async ([name, { bundle }]) => [name, await bundleStore.get(bundle)]);
    const bundles = Object.fromEntries(await Promise.all(code));
    return { spec: scratchCopyOf(spec, named('source', source, spec.sources)), bundles };
  }

  async ingest(source: string, messages: RawMessage[], key?: RequestKey): Promise<void> {
    this.source(source);
    await this.workflow.ingest(source, messages, key);
  }

  backup(file: string): Promise<BackupInfo> {
    return saveBackup(file, () => this.backupStream());
  }

  backupStream(): Promise<Readable> {
    return this.workflow.backupStream();
  }

  readonly tap: WorkflowHandle['tap'] = (node, listener) =>
    this.workflow.probes.tap(this.workflow.plan, node, listener);

  readonly state: WorkflowHandle['state'] = (service, key) => this.workflow.probes.state(service, key);

  readonly deadLetters: WorkflowHandle['deadLetters'] = (filter) => this.workflow.letters.list(filter);

  readonly retryDeadLetters: WorkflowHandle['retryDeadLetters'] = async (filter) => {
    await this.workflow.lifecycle.refuseIfEnding();
    return this.workflow.letters.retry(filter);
  };

  readonly purgeDeadLetters: WorkflowHandle['purgeDeadLetters'] = async () => {
    await this.workflow.lifecycle.refuseIfEnding();
    return this.workflow.letters.purge();
  };
}
