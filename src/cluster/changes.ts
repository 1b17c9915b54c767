/** A change is checked and tried on the node that was asked, and reaches the others through the control topic. */
import { ContraflowError, formatProblem, messageOf } from '../base/errors.js';
import { type Condition, Turns } from '../base/waiting.js';
import { BundleStore } from '../runtime/changes/bundle-store.js';
import type { ChangeHost, NextPlan, Switched } from '../runtime/changes/change-host.js';
import { dated } from '../runtime/changes/history.js';
import { compileBlueprint, propose } from '../runtime/changes/planner.js';
import { tryScheduler } from '../runtime/changes/scheduler-code.js';
import type { Bundle } from '../runtime/modules/bundle.js';
import type { WorkflowStatus } from '../runtime/public/handles.js';
import { checkScheduler } from '../scaler/open-scheduler.js';
import type { DocumentStore } from '../storage/contracts.js';
import type { Logger } from '../telemetry/logger.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import type { NodeContext } from './context.js';
import { refuseReroutedSinks } from './stages.js';

const TRIES = 5;
const SWITCH_MS = 120_000;

export interface ChangeParts extends Pick<ChangeHost, 'name' | 'probes' | 'workerMemoryMb' | 'finished' | 'status'> {
  /** The folder of this node's workflow file. */
  folder: string | undefined;
  stopping(): boolean;
}

export class ClusterChanges implements ChangeHost {
  readonly bundleStore: BundleStore;
  readonly checkScheduler = checkScheduler;
  readonly log: Logger;
  readonly changed: Condition;
  readonly name: string;
  readonly probes: ChangeHost['probes'];
  readonly workerMemoryMb: number | undefined;
  readonly finished: Promise<void>;
  private readonly turns = new Turns();
  /** The plan that the change in progress started from. It does not move with the other nodes' changes. */
  private base: NextPlan | undefined;
  private overtaken = false;

  constructor(
    private readonly context: NodeContext,
    private readonly parts: ChangeParts,
  ) {
    ({ log: this.log, changed: this.changed } = context);
    ({ name: this.name, probes: this.probes, workerMemoryMb: this.workerMemoryMb, finished: this.finished } = parts);
    const published: DocumentStore = {
      get: async <T>(hash: string) => context.control.bundle(hash) as T,
      names: async () => [],
      // A bundle is published with the plan that uses it.
      put: async () => {},
      delete: async () => {},
    };
    this.bundleStore = new BundleStore(published);
  }

  get connectors(): ChangeHost['connectors'] {
    return this.context.connectors;
  }

  get plans(): ChangeHost['plans'] {
    const last = this.base ?? (this.context.control.last as NextPlan);
    // A node's file counts only when it founds the cluster or is applied, so no later start compares it.
    return { last, latest: last.plan, refile: async () => {} };
  }

  get history(): ChangeHost['history'] {
    const { control, log } = this.context;
    return {
      list: (limit = Infinity) => (limit > 0 ? structuredClone(control.history.slice(-limit)) : []),
      add: async (entry) => {
        if (this.overtaken) return;
        await control
          .record(dated(entry))
          .then(() => control.table.catchUp())
          .catch((error) => log.warn({ problem: messageOf(error) }, 'The history cannot be saved'));
      },
    };
  }

  /** The first node's file becomes the plan. A later one runs what the cluster runs, so a stale file undoes nothing. */
  async found(spec: WorkflowSpec): Promise<void> {
    const { control, topics, log } = this.context;
    const { folder } = this.parts;
    if (control.last) return;
    const file = { ...(await compileBlueprint(spec, this.bundleStore)), ...(folder && { folder }) };
    await tryScheduler(checkScheduler, undefined, file.spec);
    const { plan, warnings } = await propose(undefined, file, this.bundleStore);
    for (const warning of warnings) log.warn({}, formatProblem(warning));
    await topics.createForPlan(plan);
    if (!(await control.publish({ plan, file }, (hash) => this.bundleStore.get(hash)))) return;
    await this.history.add({ action: 'start', outcome: 'applied', summary: ['first start'], revision: 1 });
  }

  status(): WorkflowStatus {
    return this.parts.status();
  }

  refuseIfDiskFull(): void {}

  /** Work that another node's change overtakes is done again on top of that. */
  exclusively<T>(work: () => Promise<T>): Promise<T> {
    return this.turns.run(async () => {
      for (let tries = 1; ; tries++) {
        await this.reached(this.context.control.catchUp());
        this.base = this.context.control.last;
        try {
          return await work();
        } catch (error) {
          if (!this.overtaken || tries === TRIES) throw error;
        } finally {
          await this.bundleStore.keepOnly([]);
          [this.base, this.overtaken] = [undefined, false];
        }
      }
    });
  }

  async until(holds: () => boolean, hint?: string, limitMs?: number): Promise<void> {
    await this.changed.until(() => this.parts.stopping() || holds(), limitMs);
    if (holds()) return;
    const message = this.parts.stopping()
      ? 'This node is stopping.'
      : 'Some task has not finished its records in flight.';
    throw new ContraflowError('UNAVAILABLE', { message, hint });
  }

  async switchTo(next: NextPlan): Promise<Switched> {
    const { control, topics, progress } = this.context;
    const { revision } = next.plan;
    refuseReroutedSinks(this.plans.latest, next.plan);
    await this.bundleStore.store(next.plan);
    await topics.createForPlan(next.plan);
    this.overtaken = !(await this.reached(
      control.publish(next, (hash): Promise<Bundle> => this.bundleStore.get(hash)),
    ));
    if (this.overtaken) throw new ContraflowError('CHANGE_REFUSED', 'other changes kept coming first; try again');
    this.base = next;
    const live = (): boolean => (progress.sequencer?.revision ?? 0) >= revision;
    await this.until(
      live,
      'The change is stored, and applies when it has. `contraflow status` shows the nodes.',
      SWITCH_MS,
    );
    return { seq: progress.sequencer?.since ?? 0, pausedMs: progress.sequencer?.pausedMs ?? 0, sizing: [] };
  }

  idle(): Promise<void> {
    return this.turns.idle();
  }

  private reached<T>(work: Promise<T>): Promise<T> {
    return work.catch((cause) => {
      if (cause instanceof ContraflowError) throw cause;
      const hint = 'It may have been made all the same. See whether the revision in `contraflow status` has risen.';
      throw new ContraflowError(
        'UNAVAILABLE',
        { message: `Kafka did not confirm it: ${messageOf(cause)}`, hint },
        { cause },
      );
    });
  }
}
