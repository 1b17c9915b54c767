import type { Readable } from 'node:stream';
import { messageOf } from '../../base/errors.js';
import { backupStream, saveBackup } from '../../storage/backup.js';
import type { BackupInfo } from '../../storage/backup-archive.js';
import type { RawMessage } from '../../storage/entries.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import { SharedHandle } from '../changes/shared-handle.js';
import type { RequestKey } from '../io/once/source-notes.js';
import { Inspector } from '../observe/inspector.js';
import type { MeasuredModel, WorkflowHandle, WorkflowInspection } from '../public/handles.js';
import type { WorkflowRun } from './workflow-run.js';

export class LiveWorkflow extends SharedHandle<WorkflowRun> implements WorkflowHandle {
  private readonly inspector = new Inspector(this.run);
  readonly tap: WorkflowInspection['tap'] = (node, listener) => this.inspector.tap(node, listener);
  readonly state: WorkflowInspection['state'] = (service, key) => this.inspector.state(service, key);
  readonly deadLetters: WorkflowInspection['deadLetters'] = (filter) => this.inspector.deadLetters(filter);
  readonly retryDeadLetters: WorkflowInspection['retryDeadLetters'] = (filter) =>
    this.inspector.retryDeadLetters(filter);
  readonly purgeDeadLetters: WorkflowInspection['purgeDeadLetters'] = () => this.inspector.purgeDeadLetters();

  protected get spec(): WorkflowSpec {
    return this.run.connected.spec;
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

  async ingest(source: string, messages: RawMessage[], key?: RequestKey): Promise<void> {
    this.source(source);
    await this.run.intake.ingest(this.run.connected.ids[source], messages, key);
  }
}
