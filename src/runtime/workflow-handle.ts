import type { RawMessage } from '../storage/entries.js';
import type { SourceSpec } from '../workflow/spec.js';
import { Editor } from './changes/editor.js';
import type { WorkflowHandle, WorkflowStatus } from './handles.js';
import { named } from './named.js';

export class LiveWorkflow extends Editor implements WorkflowHandle {
  get name(): string {
    return this.run.name;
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
}
