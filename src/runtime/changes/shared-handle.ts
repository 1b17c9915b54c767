import { type ConnectorList, connectorsOf } from '../../workflow/connector-list.js';
import { type Diagram, diagramOf } from '../../workflow/diagram.js';
import { scratchCopyOf } from '../../workflow/scratch-copy.js';
import type { SourceSpec, WorkflowSpec } from '../../workflow/spec.js';
import { named } from '../../workflow/suggest.js';
import type { ScratchCopy, WorkflowStatus } from '../public/handles.js';
import type { ChangeHost } from './change-host.js';
import { Editor } from './editor.js';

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

  async scratchCopy(source: string): Promise<ScratchCopy> {
    const { spec, deployments } = this.run.plans.latest;
    const code = Object.entries(deployments).map(async ([name, { bundle }]) => [
      name,
      await this.run.bundleStore.get(bundle),
    ]);
    const bundles = Object.fromEntries(await Promise.all(code));
    return { spec: scratchCopyOf(spec, named('source', source, spec.sources)), bundles };
  }

  source(name: string): SourceSpec {
    return named('source', name, this.spec.sources);
  }
}
