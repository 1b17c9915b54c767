import { ContraflowError } from '../base/errors.js';
import { SharedHandle } from '../runtime/changes/shared-handle.js';
import { FinishedShadows } from '../runtime/forks/index.js';
import type { RequestKey } from '../runtime/io/once/source-notes.js';
import { tapWatcher } from '../runtime/observe/probes.js';
import type { MeasuredModel, WorkflowHandle, WorkflowInspection } from '../runtime/public/handles.js';
import type { RawMessage } from '../storage/entries.js';
import { revisionOf } from '../workflow/source-revisions.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import type { ClusterChanges } from './changes.js';
import type { ClusterNode } from './node.js';

/** The whole cluster's workflow, through any one of its nodes. */
export class ClusterWorkflow extends SharedHandle<ClusterChanges> implements WorkflowHandle {
  readonly tap: WorkflowInspection['tap'] = (target, listener) =>
    this.node.probes.add(tapWatcher(this.node.plan, target, listener));
  readonly state: WorkflowInspection['state'] = (service, key) => this.node.probes.state(this.node.plan, service, key);
  readonly deadLetters: WorkflowInspection['deadLetters'] = (filter) => this.node.letters.list(filter);
  readonly retryDeadLetters: WorkflowInspection['retryDeadLetters'] = (filter) => this.node.letters.retry(filter);
  readonly purgeDeadLetters: WorkflowInspection['purgeDeadLetters'] = () => this.node.letters.purge();

  constructor(private readonly node: ClusterNode) {
    super(node.changes, new FinishedShadows(node.context.control.shadows));
  }

  protected get spec(): WorkflowSpec {
    return this.node.plan.spec;
  }

  model(): MeasuredModel {
    return this.node.scaler.model();
  }

  async ingest(source: string, messages: RawMessage[], key?: RequestKey): Promise<void> {
    if (this.source(source).type !== 'http')
      throw new ContraflowError('NOT_FOUND', `"${source}" is not an HTTP source.`);
    const { plan, ingress } = this.node;
    const revision = revisionOf(plan, plan.ids[source]);
    const stamped = messages.map((message) => ({ ...message, revision }));
    await ingress.ingest(plan.ids[source], source, stamped, key);
  }

  backup(): Promise<never> {
    return this.backupStream();
  }

  async backupStream(): Promise<never> {
    const hint = `Back up or mirror the topics whose names start with ${this.node.context.topics.name('')}`;
    throw new ContraflowError('BAD_REQUEST', {
      message: 'a cluster keeps everything in Kafka, and nothing on its nodes',
      hint,
    });
  }
}
