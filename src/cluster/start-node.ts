/** Starts one node of a cluster: it waits for Kafka, reads what the nodes have agreed on, and joins them. */

import { createHash } from 'node:crypto';
import { hostname } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, messageOf } from '../base/errors.js';
import { usableCores } from '../base/machine.js';
import { redactEntry } from '../base/redaction.js';
import type { Connectors } from '../connector/connect.js';
import { Follower } from '../kafka/follower.js';
import { checkClusterKafka } from '../kafka/settings.js';
import { Transactor, Writer } from '../kafka/writers.js';
import {
  type HistoryEntry,
  hostWorkflows,
  Lifecycle,
  loadWorkflows,
  movedTo,
  placedBy,
  type Runtime,
  type RuntimeOptions,
} from '../runtime/index.js';
import type { DataDirectory } from '../storage/data-directory.js';
import { redactingLogger, silentLogger } from '../telemetry/logger.js';
import type { Plan } from '../workflow/plan.js';
import { declaredSites, schedulingOf } from '../workflow/scheduling.js';
import { openPlan, type PlanWithFile, sealPlan } from '../workflow/sealed-plan.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import { named } from '../workflow/suggest.js';
import { ClusterClock, disconnect, type NodeContext, type NodeIdentity, zonesOf } from './context.js';
import { Control } from './control.js';
import { jsonValue } from './formats.js';
import { KafkaTables } from './io/tables.js';
import { ClusterNode } from './node.js';
import { ClusterProgress } from './progress.js';
import { Table } from './table.js';
import { Topics } from './topics.js';

const DEFAULT_SLOTS = 16;
const RETRY_MS = 1000;
const UPGRADE_STEP = 'upgrade';

export interface NodeOptions extends Omit<RuntimeOptions, 'workflows'> {
  /** The path of a workflow file with a `cluster` block. */
  workflow: string;
  /** Left out: the host's name with the data directory's id, the first site, 16 slots, and the site's price for each. */
  node?: Partial<NodeIdentity>;
  /** Ends the wait for a Kafka that does not answer. */
  signal?: AbortSignal;
}

interface Connecting extends Pick<NodeContext, 'spec' | 'identity' | 'connectors' | 'lifecycle' | 'log'> {
  /** This node's workflow file, and its folder. */
  file: WorkflowSpec;
  folder: string | undefined;
  /** It holds only the tokens, the node's id, the keys to the plans' secrets, an embedded broker's sessions, and copies of views. */
  directory: DataDirectory;
}

export async function createNode(options: NodeOptions, connectors: Connectors): Promise<Runtime> {
  const ownLog = redactingLogger(options.log ?? silentLogger).child({ machine: options.node?.name });
  const loaded = await loadWorkflows([options.workflow], ownLog);
  const [{ spec: file, placeOf, folder }] = loaded;
  const spec = file.cluster;
  if (!spec) {
    const hint = 'Add one, such as cluster: { brokers: [kafka1:9092] }. On one machine, use `contraflow run`.';
    const place = { file: options.workflow };
    throw new ContraflowError('WORKFLOW_INVALID', { message: 'it has no "cluster" block', place, hint });
  }
  try {
    connectors.check?.(file);
    checkClusterKafka(file);
  } catch (error) {
    placedBy(placeOf)(error);
  }
  const log = ownLog.child({ workflow: file.name });
  return hostWorkflows(loaded, options.dataDir, async (_, directory) => {
    const identity = identityOf(file, options.node ?? {}, directory.instanceId);
    const lifecycle = new Lifecycle('This node', log);
    const connecting = { spec, identity, connectors, lifecycle, log, file, folder, directory };
    return new ClusterNode(await patiently(connecting, options.signal), {
      file,
      folder,
      workers: options.workers ?? usableCores(),
      limits: { stallMs: options.stallMs, memoryMb: options.workerMemoryMb },
      viewFolder: join(directory.path, 'view-copies'),
      scaling: {
        workflowFile: resolve(options.workflow),
        dataDir: options.dataDir,
        released: () => lifecycle.finish(),
      },
    });
  });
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

/** Makes the topics that every node needs, and reads the control topic to its end. */
async function connect(connecting: Connecting): Promise<NodeContext> {
  const { spec, identity, folder, directory, file, connectors, lifecycle, log } = connecting;
  const { changed, fail: failed } = lifecycle;
  const topics = new Topics(spec);
  await topics.createFor(zonesOf(identity));
  const writer = await Writer.open(spec);
  const follower = await Follower.open(spec, topics.name('nodes')).catch(async (error) => {
    await writer.close();
    throw error;
  });
  const progress = new ClusterProgress(new Table(topics.progress, follower, writer, changed, failed));
  let notesTable: Table | undefined;
  const notes = (): Table => {
    notesTable ??= new Table(topics.notes, follower, writer, changed, failed);
    return notesTable;
  };
  let kafkaTables: KafkaTables | undefined;
  const tables = (): KafkaTables => {
    kafkaTables ??= new KafkaTables(new Table(topics.tables, follower, writer, changed, failed));
    return kafkaTables;
  };
  const oldestRevision = (): number => progress.oldestRevision;
  const table = new Table(topics.control, follower, writer, changed, failed);
  const control = new Control(table, { keys: directory.keys, file }, { changed, log, oldestRevision });
  let running: Plan | undefined;
  const runningPlan = (): Plan | undefined => {
    const published = control.plan(progress.sequencer?.revision ?? 0);
    if (published && published.plan.revision !== running?.revision) running = movedTo(folder, published).plan;
    return running;
  };
  // The same on every node, so that whichever reads a source resumes its session.
  const instanceId = createHash('sha256').update(spec.prefix).digest('hex').slice(0, 16);
  const currentSpec = (): WorkflowSpec => (runningPlan() as Plan).spec;
  const connectorContext: NodeContext['connectorContext'] = (name) => {
    const { broker } = currentSpec();
    return {
      workflow: file.name,
      name,
      instanceId,
      broker,
      dataDir: directory.path,
      currentSpec,
      kafka: spec,
      log: log.child({ node: name }),
    };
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
    tables,
    changed,
    lifecycle,
    openTransactor: (id: string, hurried: () => boolean) => new Transactor(spec, id, hurried),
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

/**
 * Format 1 kept secrets in the clear, in the topic `control`. Compaction gives no promise of when it drops a record, so
 * the rows move to another topic, sealed, and the old one is deleted. Each step may be repeated, by any node.
 */
async function leaveFormat1(context: NodeContext): Promise<void> {
  const { topics, writer, control } = context;
  const { table } = control;
  if (table.keys('plan/').length === 0) {
    if (await topics.exists(topics.formerControl)) await copyRows(context);
    // Another node may have moved them meanwhile.
    await table.catchUp();
  }
  if (table.get(UPGRADE_STEP) !== 'copied') return;
  await topics.replaceFormerControl();
  // A node of that release would otherwise found the cluster anew. It stops at this value's format.
  await writer.send({ topic: topics.formerControl, partition: 0, key: 'plan/moved', value: jsonValue(topics.control) });
  await table.put(UPGRADE_STEP, 'done');
}

async function copyRows(context: NodeContext): Promise<void> {
  const { spec, topics, follower, writer, control, changed } = context;
  const { table } = control;
  const copied = (): boolean => table.get(UPGRADE_STEP) !== undefined;
  const former = new Table(topics.formerControl, follower, writer, changed, () => {});
  const transactor = new Transactor(spec, topics.name(UPGRADE_STEP), copied);
  try {
    await former.catchUp(copied);
    await transactor.fence();
    await table.catchUp();
    if (copied()) return;
    // All plans first, as they show what to hide in the history.
    for (const { value } of former.list<PlanWithFile>('plan/')) openPlan(value, () => undefined);
    const rows = former.list('').map(({ key: row, value }) => {
      if (row.startsWith('plan/')) return table.message(row, sealPlan(value as PlanWithFile, control.secrets.key));
      return table.message(row, row.startsWith('history/') ? redactEntry(value as HistoryEntry) : value);
    });
    await transactor.commit([...rows, table.message(UPGRADE_STEP, 'copied')]);
  } finally {
    former.close();
    await transactor.close();
  }
}
