import type { Plan } from '../../workflow/plan.js';
import type { TaskSummary } from '../formats.js';
import type { Stage, Stages } from '../stages.js';
import type { Topics } from '../topics.js';
import type { StageResult, StageWork } from '../worker/protocol.js';
import type { Dispatch } from './dispatch.js';
import type { Inbox } from './inbox.js';
import { sinkMessages } from './sink-output.js';
import type { StateLog } from './state-log.js';

const MAX_EPOCHS_A_CALL = 64;

/** One stage's way through the epochs, within one task. Calls may end in any order, and leave in that of their epochs. */
export class Lane {
  /** Oldest first. */
  private readonly calls: { through: number; result?: StageResult }[] = [];

  /** A keyed stage has a `log`. */
  constructor(
    readonly stage: Stage,
    private next: number,
    readonly log?: StateLog,
  ) {}

  get hasFinished(): boolean {
    return this.calls[0]?.result !== undefined;
  }

  get isIdle(): boolean {
    return this.calls.length === 0;
  }

  takeReady(inbox: Inbox, stages: Stages, revision: number): StageWork['epochs'] {
    // A keyed stage's changes are taken between calls.
    if (this.log && this.calls.some((call) => !call.result)) return [];
    const epochs = [];
    while (epochs.length < MAX_EPOCHS_A_CALL && inbox.isReady(this.stage, stages, this.next, revision)) {
      epochs.push(inbox.take(this.stage, this.next++));
    }
    return epochs;
  }

  /** `running` is the call for the epochs that were taken last. */
  async track(running: Promise<StageResult>): Promise<void> {
    const call: Lane['calls'][number] = { through: this.next - 1 };
    this.calls.push(call);
    call.result = await running;
  }

  /** Puts what is finished into a transaction: output, state, and word of it for the stages that follow. */
  handOver(
    dispatch: Dispatch,
    summary: TaskSummary,
    { topics, stages, plan }: { topics: Topics; stages: Stages; plan: Plan },
  ): void {
    const { calls, log } = this;
    const { id, members } = this.stage;
    const open = calls.findIndex((call) => !call.result);
    const finished = calls.splice(0, open < 0 ? calls.length : open);
    if (finished.length === 0) return;
    const results = finished.map((call) => call.result as StageResult);
    for (const result of results) dispatch.add(result, plan);
    const { through } = finished[finished.length - 1];
    summary.stages[id] = through;
    const readers = [...stages.values()].filter(({ upstream }) => upstream.includes(id));
    for (const parcel of dispatch.parcelsFor(readers)) parcel.done.push([id, through]);

    if (log) {
      summary.keys[id] = results[results.length - 1].keys as number;
      dispatch.store(log.messages(results.flatMap(({ changes }) => changes ?? [])));
    } else if (members[0].kind === 'sink') {
      const records = results.flatMap((result) => result.records);
      dispatch.store(sinkMessages(topics, plan, members[0].name, records, summary.totals[id]));
    }
  }
}
