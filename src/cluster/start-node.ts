import { hostname } from 'node:os';
import { dirname, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, formatProblem, messageOf } from '../base/errors.js';
import { usableCores } from '../base/machine.js';
import { noteSecrets } from '../base/redaction.js';
import type { Connectors } from '../connector/connector.js';
import { checkKafka } from '../kafka/check.js';
import { loadWorkflow, placedBy } from '../runtime/load/load-workflow.js';
import type { Runtime, RuntimeOptions } from '../runtime/public/handles.js';
import { openDataDirectory } from '../storage/data-directory.js';
import { redactingLogger, silentLogger } from '../telemetry/logger.js';
import { declaredSites, schedulingOf } from '../workflow/scheduling.js';
import { secretsOf } from '../workflow/secrets.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import { named } from '../workflow/suggest.js';
import { type Connecting, connect } from './connect.js';
import type { NodeContext, NodeIdentity } from './context.js';
import { ClusterNode } from './node.js';
import { ClusterWorkflow } from './workflow-handle.js';

const DEFAULT_SLOTS = 16;
const RETRY_MS = 1000;

export interface NodeOptions extends Omit<RuntimeOptions, 'workflows'> {
  /** The path of a workflow file with a `cluster` block. */
  workflow: string;
  /** Left out: the host's name with the data directory's id, the first site, 16 slots, and the site's price for each. */
  node?: Partial<NodeIdentity>;
  /** Ends the wait for a Kafka that does not answer. */
  signal?: AbortSignal;
}

export async function createNode(options: NodeOptions, connectors: Connectors): Promise<Runtime> {
  const { spec, warnings, placeOf } = await loadWorkflow(options.workflow);
  noteSecrets(secretsOf(spec));
  if (!spec.cluster) {
    const hint = 'Add one, such as cluster: { brokers: [kafka1:9092] }. On one machine, use `contraflow run`.';
    throw new ContraflowError('WORKFLOW_INVALID', {
      message: 'it has no "cluster" block',
      place: { file: options.workflow },
      hint,
    });
  }
  checkKafka(spec, placeOf);
  const log = redactingLogger(options.log ?? silentLogger).child({ workflow: spec.name, machine: options.node?.name });
  for (const warning of warnings) log.warn({}, formatProblem(warning));
  // It holds only the tokens, the node's id, the keys to the plans' secrets, and the sessions of an embedded broker.
  const directory = await openDataDirectory(options.dataDir);
  let failed: (error: unknown) => void = () => {};
  let released = (): void => {};
  const finished = new Promise<void>((done, reject) => {
    [released, failed] = [done, reject];
  });
  finished.catch(() => {});

  let node: ClusterNode | undefined;
  let stopping: Promise<void> | undefined;
  const stop = (): Promise<void> => {
    stopping ??= Promise.resolve(node?.stop()).finally(() => directory.close());
    return stopping;
  };
  try {
    const folder = dirname(resolve(options.workflow));
    const identity = identityOf(spec, options.node ?? {}, directory.instanceId);
    const secrets = { keys: directory.keys, file: spec };
    const context = await patiently(
      {
        workflow: spec.name,
        spec: spec.cluster,
        identity,
        folder,
        dataDir: directory.path,
        secrets,
        connectors,
        log,
        failed,
      },
      options.signal,
    );
    const limits = { stallMs: options.stallMs, memoryMb: options.workerMemoryMb };
    node = new ClusterNode(spec.name, context, {
      folder,
      limits,
      finished,
      scaling: { workflowFile: resolve(options.workflow), dataDir: options.dataDir, released },
      workers: options.workers ?? usableCores(),
    });
    if (context.control.last)
      log.info({}, "This node runs the cluster's plan; `contraflow apply` changes it to that of a file");
    await node.start(spec).catch(placedBy(placeOf));
    log.info({ name: identity.name, site: identity.site, slots: identity.slots }, 'This node has joined its cluster');
  } catch (error) {
    await stop().catch(() => {});
    throw error;
  }

  const handle = new ClusterWorkflow(node);
  return {
    finished,
    stop,
    workflow: (name = spec.name) => named('workflow', name, { [spec.name]: handle }),
    status() {
      const workflow = handle.status();
      return { ready: workflow.ready, workflows: [workflow] };
    },
  };
}

function identityOf(spec: WorkflowSpec, given: Partial<NodeIdentity>, instanceId: string): NodeIdentity {
  const sites = declaredSites(schedulingOf(spec));
  const { site = Object.keys(sites)[0], slots = DEFAULT_SLOTS, pinnedOnly = false } = given;
  const { price: slotPrice } = named('site', site, sites);
  const { price = slots * slotPrice, name = `${hostname()}-${instanceId.slice(0, 6)}` } = given;
  return { name, site, slots, price, pinnedOnly };
}

/** A gateway may well start before its uplink does. */
async function patiently(connecting: Connecting, signal: AbortSignal | undefined): Promise<NodeContext> {
  for (let warned = false; ; warned = true) {
    try {
      return await connect(connecting);
    } catch (error) {
      if (signal?.aborted || (error instanceof ContraflowError && error.code !== 'UNREACHABLE')) throw error;
      if (!warned) connecting.log.warn({ problem: messageOf(error) }, 'Waiting for Kafka');
      await sleep(RETRY_MS);
    }
  }
}
