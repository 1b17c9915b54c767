import type { Readable } from 'node:stream';
import { messageOf } from '../errors.js';
import type { BackupInfo } from '../storage/backup/archive.js';
import { backupStream, saveBackup } from '../storage/backup/save.js';
import type { RawMessage } from '../storage/entries.js';
import { type ConnectorList, connectorsOf } from '../workflow/connector-list.js';
import { type Diagram, diagramOf } from '../workflow/render/diagram.js';
import type { SourceSpec } from '../workflow/spec.js';
import { Editor } from './changes/editor.js';
import type { MeasuredModel, WorkflowHandle, WorkflowStatus } from './handles.js';
import { Inspector } from './inspection/inspector.js';
import type { WorkflowInspection } from './inspection-types.js';
import { named } from './named.js';
import type { WorkflowRun } from './workflow-run.js';

export class LiveWorkflow extends Editor<WorkflowRun> implements WorkflowHandle {
  private readonly inspector = new Inspector(this.run);
  readonly tap: WorkflowInspection['tap'] = (node, listener) => this.inspector.tap(node, listener);
  readonly state: WorkflowInspection['state'] = (service, key) => this.inspector.state(service, key);
  readonly deadLetters: WorkflowInspection['deadLetters'] = (filter) => this.inspector.deadLetters(filter);
  readonly retryDeadLetters: WorkflowInspection['retryDeadLetters'] = (filter) =>
    this.inspector.retryDeadLetters(filter);
  readonly purgeDeadLetters: WorkflowInspection['purgeDeadLetters'] = () => this.inspector.purgeDeadLetters();

  get name(): string {
    return this.run.name;
  }

  status(): WorkflowStatus {
    return this.run.status();
  }

  model(): MeasuredModel {
    return this.run.rescaler.model();
  }

  backup(file: string): Promise<BackupInfo> {
    return saveBackup(file, () => this.backupStream());
  }

  async backupStream(): Promise<Readable> {
    const { run } = this;
    const stream = await run.exclusively(() => backupStream(run.environment.directory, run.name));
    return stream.on('error', (error) => run.log.error({ problem: messageOf(error) }, 'A backup failed'));
  }

  graph(): Diagram {
    const replicas = this.status().services.map(({ name, replicas }) => [name, replicas]);
    return diagramOf(this.run.plans.latest.spec, Object.fromEntries(replicas));
  }

  connectors(): ConnectorList {
    return connectorsOf(this.run.plans.latest.spec);
  }

  source(name: string): SourceSpec {
    return named('source', name, this.run.plans.latest.spec.sources);
  }

  async ingest(source: string, messages: RawMessage[]): Promise<void> {
    this.source(source);
    await this.run.intake.ingest(this.run.plans.latest.ids[source], messages);
  }
}
