import { type ConnectorList, connectorsOf } from '../workflow/connector-list.js';
import { type Diagram, diagramOf } from '../workflow/render/diagram.js';
import type { SourceSpec, WorkflowSpec } from '../workflow/spec.js';
import type { ChangeHost } from './changes/change-host.js';
import { Editor } from './changes/editor.js';
import type { WorkflowStatus } from './handles.js';
import { named } from './named.js';

/** What a workflow's handle does alike on one machine and in a cluster. */
export abstract class SharedHandle<Host extends ChangeHost> extends Editor<Host> {
  protected abstract get spec(): WorkflowSpec;

  get name(): string {
    return this.run.name;
  }

  status(): WorkflowStatus {
    return this.run.status();
  }

  graph(): Diagram {
    const replicas = this.status().services.map(({ name, replicas }) => [name, replicas]);
    return diagramOf(this.spec, Object.fromEntries(replicas));
  }

  connectors(): ConnectorList {
    return connectorsOf(this.spec);
  }

  source(name: string): SourceSpec {
    return named('source', name, this.spec.sources);
  }
}
