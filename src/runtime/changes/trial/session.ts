import { ContraflowError, messageOf, type Problem } from '../../../errors.js';
import type { WorkerThread } from '../../coordinator/worker-thread.js';
import { Pulse, type Side, type TrialSetup } from '../../worker/trial-protocol.js';
import { Breakdown, type SpareWorker } from '../spare-worker.js';

const STALL_MS = 5000;
const LOADING_MS = 20_000;

/** How many of each input's newest records a trial takes. */
export const SAMPLE_SIZE = 300;

/** One of the two versions hung the spare worker, ended it, or would not load. */
export class VersionBroke extends Error {
  constructor(
    readonly side: Side,
    readonly problem: Problem,
  ) {
    super(problem.message);
  }

  refusal(): ContraflowError {
    return new ContraflowError('CHANGE_REFUSED', this.problem);
  }
}

/** The main thread's end of a trial. Its calls reject with VersionBroke. */
export class TrialSession {
  /** False if the new version has `trial: false`. */
  allowed = true;
  private readonly pulse = new Pulse();

  private constructor(
    private readonly spare: SpareWorker,
    private readonly setup: TrialSetup,
  ) {}

  static with<T>(spare: SpareWorker, setup: TrialSetup, work: (session: TrialSession) => Promise<T>): Promise<T> {
    return spare.alone(async () => {
      const session = new TrialSession(spare, setup);
      session.allowed = await session.ask(
        (thread) => thread.call('openTrial', [setup, session.pulse.buffer]),
        LOADING_MS,
      );
      const result = await work(session);
      await session.ask((thread) => thread.call('closeTrial', []));
      return result;
    });
  }

  async ask<T>(call: (thread: WorkerThread) => Promise<T>, limitMs = STALL_MS): Promise<T> {
    const { spare, pulse, setup } = this;
    try {
      return await spare.watch(call, limitMs, () => pulse.beats);
    } catch (error) {
      if (error instanceof ContraflowError && error.code === 'MODULE_INVALID' && pulse.side === 'old') {
        throw new VersionBroke('old', { message: `the running version did not load again: ${messageOf(error)}` });
      }
      if (!(error instanceof Breakdown)) throw error;
      const bundles = { old: setup.bundles[(setup.old ?? setup.new).bundle], new: setup.bundles[setup.new.bundle] };
      // A loop in a timer's callback starts while the other version has its turn.
      const other = pulse.side === 'old' ? 'new' : 'old';
      const side = !error.isIn(bundles[pulse.side]) && error.isIn(bundles[other]) ? other : pulse.side;
      const doing = `trying the ${side === 'old' ? 'running' : 'new'} version of "${setup.service}"`;
      throw new VersionBroke(side, error.problemIn(bundles[side], doing));
    }
  }
}
