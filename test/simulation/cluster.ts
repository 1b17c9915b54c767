/** A cluster's real sequencer, tasks and workers in one thread, on whichever Kafka clients it is given. */
import { codecs } from '../../src/app/codecs.js';
import { Condition } from '../../src/base/waiting.js';
import { Attempt } from '../../src/cluster/attempt.js';
import type { NodeContext } from '../../src/cluster/context.js';
import { Chunks } from '../../src/cluster/io/journal.js';
import { readOutboxMessage } from '../../src/cluster/outputs.js';
import { ClusterProgress } from '../../src/cluster/progress.js';
import { ANYWHERE, zoneIn } from '../../src/cluster/stages.js';
import { Table } from '../../src/cluster/table.js';
import { runSequencer } from '../../src/cluster/tasks/sequencer.js';
import { StageRunner } from '../../src/cluster/tasks/stage-runner.js';
import { runTask } from '../../src/cluster/tasks/task.js';
import { Workers } from '../../src/cluster/tasks/workers.js';
import { Topics } from '../../src/cluster/topics.js';
import type { Deliver } from '../../src/runtime/executor/memory.js';
import { remoteInThread } from '../../src/runtime/executor/memory.js';
import { Worker } from '../../src/runtime/executor/worker.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { FENCED, MemoryKafka } from './memory-kafka.js';
import type { Network } from './network.js';
import { appendEntry, importedModules, type Result, type Revision, type Scenario } from './scenario.js';

export type Clients = Pick<NodeContext, 'follower' | 'writer' | 'openTransactor'>;

/** A node's context with a real progress table. Its plans are `published`, in place of the control topic. */
export function contextOf(
  name: string,
  clients: Clients,
  spec: NodeContext['spec'],
  published: Revision[] = [],
): NodeContext {
  const [changed, topics] = [new Condition(), new Topics(spec)];
  const fail = (error: unknown) => {
    throw error;
  };
  const control = {
    table: { version: 0, async catchUp() {}, get() {} },
    plans: published,
    handovers: [],
    plan: (revision: number) => published[revision - 1],
    bundle: () => ({}),
    skipsFor: () => [],
  };
  const progress = new ClusterProgress(new Table(topics.progress, clients.follower, clients.writer, changed, fail));
  return {
    ...clients,
    identity: { name, slots: 3 },
    spec,
    topics,
    changed,
    control,
    progress,
    clock: Date,
    log: silentLogger,
  };
}

export class TestNode {
  readonly attempts = new Map<string, { attempt: Attempt; over: Promise<void> }>();
  private readonly workers: Workers;

  constructor(
    readonly context: NodeContext,
    deliver: Deliver,
    threads: number,
  ) {
    let started = 0;
    this.workers = new Workers(context, { nodes: [], send() {} }, threads, (listener) => {
      const name = `${context.identity.name} thread ${started++}`;
      const worker = new Worker(0, { send() {}, report() {} }, codecs, importedModules());
      const runner = new StageRunner(worker, (event) => deliver(`from ${name}`, () => listener.event(event)));
      const { tell, call } = remoteInThread([worker, runner], (delivery) => deliver(`to ${name}`, delivery));
      // An answer comes by the same channel as the thread's events.
      const answered = (result) => new Promise((resolve) => deliver(`from ${name}`, () => resolve(result)));
      return { tell, call: (method, args) => call(method, args).then(answered), async stop() {} };
    });
  }

  /** A role is `sequencer` or a task's partition, with `of` and an id for a branch. It starts once the node's last attempt at it is over. */
  take(role: string, failed: (error: Error) => void): Attempt {
    const { context, workers } = this;
    const hooks = { held: () => false, appetite: () => 4, drained() {}, timed() {} };
    const attempt = new Attempt(context.changed);
    const [kind, part] = [role.split(' of ')[0], Number(role.split(' of ')[1] ?? 0)];
    const isBegun = () => part === 0 || context.progress.revisionOf(part) > 0;
    const over = this.drop(role)
      .then(() => attempt.until(isBegun))
      .then(() =>
        kind === 'sequencer'
          ? runSequencer(context, workers, hooks, attempt, part)
          : runTask(context, workers, { part, zone: zoneIn(part, ANYWHERE), partition: Number(kind) }, attempt),
      )
      .catch((error) => attempt.cancelled || failed(error))
      .then(() => attempt.cleanUp());
    this.attempts.set(role, { attempt, over });
    return attempt;
  }

  async drop(role: string) {
    const last = this.attempts.get(role);
    if (last) last.attempt.cancelled = true;
    this.context.changed.notify();
    await last?.over;
  }
}

export function rolesOf(partitions: number, revisions: Revision[] = []) {
  const roles = ['sequencer', ...Array.from({ length: partitions }, (_, at) => `${at}`)];
  const branches = new Set(revisions.flatMap(({ plan }) => plan.branches?.map(({ id }) => id) ?? []));
  return [...roles, ...[...branches].flatMap((id) => roles.map((role) => `${role} of ${id}`))];
}

/** Follows what the cluster commits. */
export function observe({ follower, topics, progress }: NodeContext, [{ plan }]: Revision[], entries: number) {
  const result: Result = { outputs: { all: [], some: [] }, deadLetters: 0, switches: [] };
  const follow = (topic: string, listener) => follower.follow({ topic, partition: 0, offset: 0 }, listener, () => {});
  // Delivery goes by these numbers, and passes over a record whose number it has had.
  const misnumbered = [];
  for (const [sink, records] of Object.entries(result.outputs)) {
    follow(topics.outbox(plan.ids[sink]), (message) => {
      const { first, records: more } = readOutboxMessage(message);
      if (first !== records.length) misnumbered.push(`record ${records.length} of "${sink}" is numbered ${first}`);
      records.push(...more);
    });
  }
  follow(topics.letters, () => result.deadLetters++);
  progress.table.watch(() => {
    const { revision = 1, since } = progress.sequencer ?? {};
    if (revision > 1) result.switches[revision - 2] = since;
  });
  const isDone = () => {
    if (misnumbered.length > 0) throw new Error(misnumbered[0]);
    const { sequencer } = progress;
    if (!sequencer || sequencer.seq <= entries || progress.through(sequencer.tasks) < sequencer.epoch - 1) return false;
    const isThrough = (branch) =>
      branch?.branch.epoch >= sequencer.epoch &&
      (branch.epoch === branch.sinceEpoch || progress.through(branch.tasks) >= branch.epoch - 1);
    if (!progress.branches.every((id) => isThrough(progress.sequencerOf(id)))) return false;
    const { totals } = progress;
    const letters = Object.values(totals).flatMap((tally) => Object.values(tally.deadLetters));
    const isRead = (sink: string) => result.outputs[sink].length >= totals[plan.ids[sink]].out;
    return isRead('all') && isRead('some') && result.deadLetters >= letters.reduce((sum, count) => sum + count, 0);
  };
  return { result, isDone };
}

export async function simulateCluster({ random, entries, revisions }: Scenario, network: Network): Promise<Result> {
  const kafka = new MemoryKafka(network);
  const spec = { prefix: 'simulation', partitions: 1 + random(3) };
  const published = revisions.slice(0, 1);
  const nodes = ['n0', 'n1'].map(
    (name) => new TestNode(contextOf(name, kafka.connect(name), spec, published), network.deliver, 1 + random(2)),
  );
  const outside = contextOf('outside', kafka.connect('outside'), spec);
  const { result, isDone } = observe(outside, revisions, entries.length);
  const holders = new Map<string, Attempt>();
  const [roles, crashOneIn] = [rolesOf(spec.partitions, revisions), [40, 200, 1e9][random(3)]];
  let [appended, crashes] = [0, 0];
  let failure: unknown;

  /** The last holder is not told. If it is on the other node, it runs on until Kafka fences it. */
  function move(role: string) {
    const attempt = nodes[random(2)].take(role, (error) => {
      if (holders.get(role) !== attempt) return;
      // An earlier holder's fencing may come late, and its worker may be ahead of what was committed.
      if (error.message === FENCED || error.message.includes('replaced with a fresh one')) move(role);
      else failure ??= error;
    });
    holders.set(role, attempt);
  }

  roles.forEach(move);
  await network.run(() => {
    if (failure) throw failure;
    // No change comes after the end of the input.
    const end = entries.length - (result.switches.length === revisions.length - 1 ? 0 : 1);
    if (appended < end && random(6) === 0) {
      const chunks = new Chunks();
      const log = { append: (kind, source, message) => chunks.add(kind, source, message) };
      for (let count = 1 + random(12); count > 0 && appended < end; count--)
        appendEntry(log, entries[appended++], revisions[0]);
      for (const chunk of chunks.take(outside.topics.journal)) void outside.writer.send(chunk);
    }
    if (published.length < revisions.length && random(80) === 0) {
      published.push(revisions[published.length]);
      for (const { context } of nodes) context.changed.notify();
    }
    if (crashes < 6 && random(crashOneIn) === 0) {
      crashes++;
      move(roles[random(roles.length)]);
    }
    return isDone();
  });
  for (const node of nodes) for (const role of roles) void node.drop(role);
  return result;
}
