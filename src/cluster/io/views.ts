/**
 * A view in a cluster is its outbox topic. Each node that may be asked reads that topic into a copy of its own, so it
 * answers with no other node. The positions and the times of storing are the topic's, and so the same in every copy.
 */

import { ContraflowError } from '../../base/errors.js';
import { Follower } from '../../kafka/follower.js';
import { type PlannedView, Views } from '../../runtime/index.js';
import { readOutputRecords } from '../../storage/output-records.js';
import type { Refusal, ViewBatch, ViewWriter } from '../../storage/views/contracts.js';
import { keyReader } from '../../storage/views/keys.js';
import { ViewStore } from '../../storage/views/store.js';
import { isView } from '../../workflow/connectors.js';
import type { Plan } from '../../workflow/plan.js';
import type { SinkSpec } from '../../workflow/spec.js';
import { type Attempt, Role } from '../attempt.js';
import type { NodeContext } from '../context.js';
import { splitOutboxMessage } from '../outputs.js';
import type { Topics } from '../topics.js';

const ORIGIN = 'topic';
const READ_AHEAD_BYTES = 4_000_000;
const CHECK_MS = 2000;
/** How long a question waits for the copy to catch up. */
const PATIENCE_MS = 5000;

interface Copy {
  role: Role;
  /** The position up to which it has all that the topic does. Left out until it knows what the cluster has written. */
  reached?: number;
}

export class ViewCopies {
  readonly views: Views;
  private readonly store: ViewStore;
  private readonly copies = new Map<number, Copy>();
  /** A node that takes only its site's work may be a small gateway, so it copies a view only once it is asked. */
  private readonly asked = new Set<number>();
  /** The node's own may be reading the same topic, for the sink's delivery. */
  private follower: Promise<Follower> | undefined;
  private plan: Plan | undefined;

  constructor(
    private readonly context: NodeContext,
    folder: string,
  ) {
    this.store = new ViewStore(folder);
    this.views = new Views(this.store, (view, position) => this.caughtUp(view, position));
  }

  /** Follows the newest plan. */
  review(): void {
    const { context, copies, views } = this;
    const plan = context.control.last?.plan;
    if (!plan || this.store.closed) return;
    // The tag tells these copies from those of an earlier cluster of the same name.
    if (plan.revision !== this.plan?.revision) views.adopt(plan, `-${plan.idTags?.[0]?.tag ?? ''}`);
    this.plan = plan;
    const wanted = views.planned.filter(({ id }) => !context.identity.pinnedOnly || this.asked.has(id));
    for (const [id, { role }] of copies) {
      if (wanted.some((view) => view.id === id)) continue;
      copies.delete(id);
      void role.stop(0);
    }
    for (const view of wanted.filter(({ id }) => !copies.has(id))) {
      const work = (attempt: Attempt): Promise<void> => this.copy(view, copy, attempt);
      const copy: Copy = { role: new Role(`copy of the view "${view.name}"`, work, context.changed, context.log) };
      copies.set(view.id, copy);
    }
  }

  async stop(): Promise<void> {
    await Promise.all([...[...this.copies.values()].map(({ role }) => role.stop(0)), this.store.close()]);
    await this.follower?.then((follower) => follower.close()).catch(() => {});
  }

  private written(id: number): number {
    return this.context.progress.totals[id]?.out ?? 0;
  }

  /** A client may bring a `position` from a node that was further on. */
  private async caughtUp({ id, name }: PlannedView, position = 0): Promise<void> {
    this.asked.add(id);
    this.review();
    const copy = this.copies.get(id);
    const { changed } = this.context;
    const deadline = performance.now() + PATIENCE_MS;
    await changed.until(() => copy?.reached !== undefined, PATIENCE_MS);
    const written = this.written(id);
    const has = (wanted: number): boolean => (copy?.reached ?? -1) >= wanted;
    await changed.until(() => has(Math.max(written, position)), deadline - performance.now());
    if (has(written)) return;
    const why = copy?.role.problem ?? `it has read ${copy?.reached ?? 0} of ${written} records`;
    const message = `This node's copy of the view "${name}" is behind: ${why}`;
    throw new ContraflowError('UNAVAILABLE', { message, hint: 'Try again, or ask another node.' });
  }

  private async copy({ id, folder }: PlannedView, copy: Copy, attempt: Attempt): Promise<void> {
    const { context, store } = this;
    const follower = await attempt.during(this.openFollower());
    await attempt.during(context.progress.table.catchUp());
    let { offset, next } = await attempt.during(store.call('progress', [folder]));
    const reach = (position: number): void => {
      copy.reached = Math.max(copy.reached ?? 0, position);
      context.changed.notify();
    };
    reach(next);

    const topic = context.topics.outbox(id);
    let [batches, bytes]: [ViewBatch[], number] = [[], 0];
    const following = follower.follow(
      { topic, partition: 0, offset },
      (message) => {
        const { first, records } = splitOutboxMessage(message);
        offset = message.offset + 1;
        batches.push({
          origin: ORIGIN,
          position: first,
          at: message.timestamp,
          bytes: new Uint8Array(records),
          offset,
        });
        bytes += records.length;
        if (bytes > READ_AHEAD_BYTES) following.pause(true);
        context.changed.notify();
      },
      attempt.fail,
    );
    attempt.defer(() => following.stop());

    for (let idle = true; ; ) {
      const written = this.written(id);
      if (idle && (copy.reached ?? 0) < written) {
        // Kafka's retention may have left nothing to read, or only the mark that ended a transaction.
        const range = await attempt.during(follower.range(topic, 0).catch(() => undefined));
        if (range && range.low > offset && range.high - range.low <= 1) reach(written);
      }
      await attempt.until(() => batches.length > 0, CHECK_MS);
      idle = batches.length === 0;
      if (idle) continue;
      const taken = batches;
      [batches, bytes] = [[], 0];
      following.pause(false);
      await attempt.during(store.call('write', [folder, taken]));
      ({ next } = await attempt.during(store.call('progress', [folder])));
      reach(next);
    }
  }

  private openFollower(): Promise<Follower> {
    const { spec, topics } = this.context;
    this.follower ??= Follower.open(spec, topics.name('nodes')).catch((error) => {
      this.follower = undefined;
      throw error;
    });
    return this.follower;
  }
}

/** The copies store a view's records, so its one delivery only makes dead letters of those that have no key. */
export function keyChecker(sink: SinkSpec): ViewWriter | undefined {
  if (!isView(sink)) return undefined;
  const keyOf = keyReader(sink.key);
  return async ({ bytes }) =>
    readOutputRecords(bytes).flatMap(({ payload }, index): Refusal[] => {
      const { refusal } = keyOf(payload);
      return refusal === undefined ? [] : [[index, refusal]];
    });
}

/** The Kafka client cannot change a topic's settings. */
export function retentionRemarks(topics: Topics, before: Plan, next: Plan): string[] {
  return Object.entries(next.spec.sinks).flatMap(([name, sink]) => {
    const old = before.spec.sinks[name];
    if (!old || !isView(old) || !isView(sink) || old.keep === sink.keep) return [];
    const topic = topics.outbox(next.ids[name]);
    return `${name}: the nodes take the new keep, but Kafka does not; set retention.ms=${sink.keep} on the topic ${topic}`;
  });
}
