import { createHash } from 'node:crypto';
import { Condition } from '../base/waiting.js';
import type { Connectors } from '../connector/connector.js';
import { Follower } from '../kafka/follower.js';
import { Writer } from '../kafka/writers.js';
import { movedTo } from '../runtime/local/opening-plan.js';
import type { Logger } from '../telemetry/logger.js';
import type { Plan } from '../workflow/plan.js';
import type { ClusterSpec, WorkflowSpec } from '../workflow/spec.js';
import type { NodeContext, NodeIdentity } from './context.js';
import { ClusterClock } from './context.js';
import { Control } from './control.js';
import { ClusterProgress } from './progress.js';
import { Roles } from './roles.js';
import type { SecretSources } from './secrets.js';
import { Table } from './table.js';
import { Topics } from './topics.js';
import { leaveFormat1 } from './upgrade.js';

export interface Connecting {
  workflow: string;
  spec: ClusterSpec;
  identity: NodeIdentity;
  /** The folder of this node's workflow file. */
  folder: string | undefined;
  dataDir?: string;
  secrets: SecretSources;
  connectors: Connectors;
  log: Logger;
  failed(error: unknown): void;
}

/** Makes the topics that every node needs, and reads the control topic to its end. */
export async function connect({
  workflow,
  spec,
  identity,
  folder,
  dataDir,
  secrets,
  connectors,
  log,
  failed,
}: Connecting): Promise<NodeContext> {
  const topics = new Topics(spec);
  await topics.createFor(Roles.zonesOf(identity));
  const writer = await Writer.open(spec);
  const follower = await Follower.open(spec, topics.name('nodes')).catch(async (error) => {
    await writer.close();
    throw error;
  });
  const changed = new Condition();
  const progress = new ClusterProgress(new Table(topics.progress, follower, writer, changed, failed));
  let notesTable: Table | undefined;
  const notes = (): Table => {
    notesTable ??= new Table(topics.notes, follower, writer, changed, failed);
    return notesTable;
  };
  const runningRevision = (): number => progress.sequencer?.revision ?? 0;
  const table = new Table(topics.control, follower, writer, changed, failed);
  const control = new Control(table, secrets, { changed, log, runningRevision });
  let running: Plan | undefined;
  const runningPlan = (): Plan | undefined => {
    const published = control.plan(runningRevision());
    if (published && published.plan.revision !== running?.revision) running = movedTo(folder, published).plan;
    return running;
  };
  // The same on every node, so that whichever reads a source resumes its session.
  const instanceId = createHash('sha256').update(spec.prefix).digest('hex').slice(0, 16);
  const currentSpec = (): WorkflowSpec => (runningPlan() as Plan).spec;
  const connectorContext: NodeContext['connectorContext'] = (name) => {
    const { broker } = currentSpec();
    return { workflow, name, instanceId, broker, dataDir, currentSpec, kafka: spec, log: log.child({ node: name }) };
  };
  const context = {
    identity,
    spec,
    topics,
    follower,
    writer,
    control,
    progress,
    notes,
    changed,
    clock: new ClusterClock(log),
    log,
    connectors,
    connectorContext,
    runningPlan,
  };
  try {
    await table.catchUp();
    await leaveFormat1(context);
    await control.catchUp();
  } catch (error) {
    await disconnect(context);
    throw error;
  }
  return context;
}

export async function disconnect({ follower, writer }: NodeContext): Promise<void> {
  await Promise.allSettled([follower.close(), writer.close()]);
}
