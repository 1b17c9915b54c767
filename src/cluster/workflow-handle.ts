import { ContraflowError } from '../errors.js';
import { Editor } from '../runtime/changes/editor.js';
import type { MeasuredModel, WorkflowHandle, WorkflowInspection, WorkflowStatus } from '../runtime/handles.js';
import { tapWatcher } from '../runtime/inspection/requests.js';
import { named } from '../runtime/named.js';
import type { RawMessage } from '../storage/entries.js';
import { type ConnectorList, connectorsOf } from '../workflow/connector-list.js';
import { type Diagram, diagramOf } from '../workflow/render/diagram.js';
import type { SourceSpec } from '../workflow/spec.js';
import type { ClusterChanges } from './changes.js';
import type { ClusterNode } from './node.js';

/** The whole cluster's workflow, through any one of its nodes. */
export class ClusterWorkflow extends Editor<ClusterChanges> implements WorkflowHandle {
  readonly tap: WorkflowInspection['tap'] = (target, listener) =>
    this.node.probes.add(tapWatcher(this.node.plan, target, listener));
  readonly state: WorkflowInspection['state'] = (service, key) => this.node.probes.state(this.node.plan, service, key);
  readonly deadLetters: WorkflowInspection['deadLetters'] = (filter) => this.node.letters.list(filter);
  readonly retryDeadLetters: WorkflowInspection['retryDeadLetters'] = (filter) => this.node.letters.retry(filter);
  readonly purgeDeadLetters: WorkflowInspection['purgeDeadLetters'] = () => this.node.letters.purge();

  constructor(private readonly node: ClusterNode) {
    super(node.changes);
  }

  get name(): string {
    return this.node.name;
  }

  status(): WorkflowStatus {
    return this.node.status();
  }

  model(): MeasuredModel {
    return this.node.scaler.model();
  }

  graph(): Diagram {
    const replicas = this.status().services.map(({ name, replicas }) => [name, replicas]);
    return diagramOf(this.node.plan.spec, Object.fromEntries(replicas));
  }

  connectors(): ConnectorList {
    return connectorsOf(this.node.plan.spec);
  }

  source(name: string): SourceSpec {
    return named('source', name, this.node.plan.spec.sources);
  }

  async ingest(source: string, messages: RawMessage[]): Promise<void> {
    if (this.source(source).type !== 'http')
      throw new ContraflowError('NOT_FOUND', `"${source}" is not an HTTP source.`);
    await this.node.door.ingest(this.node.plan.ids[source], source, messages);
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
