import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import type { NotTried } from '../public/changes.js';
import type { WorkerThread } from '../workers/worker-thread.js';
import { Breakdown, type SpareWorker } from './spare-worker.js';
import { type Halting, Pulse, type Side, type TrialCalls, type TrialSetup } from './trial-protocol.js';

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

/** One of the two versions may not be run. */
export class VersionBarred extends Error {
  constructor(readonly notTried: NotTried) {
    super(notTried.reason);
  }
}

class OptedIn extends Error {
  constructor(readonly bundles: string[]) {
    super('a sealed module has `trial: true`');
  }
}

/** The main thread's end of a trial. Its calls reject with VersionBroke or VersionBarred. */
export class TrialSession {
  private readonly pulse = new Pulse();

  private constructor(
    private readonly spare: SpareWorker,
    private readonly setup: TrialSetup,
  ) {}

  /** It starts again if a module turns out to have `trial: true`, and adds that to the setup. */
  static async with<T>(spare: SpareWorker, setup: TrialSetup, work: (session: TrialSession) => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await spare.alone(() => new TrialSession(spare, setup).open(work));
      } catch (error) {
        if (!(error instanceof OptedIn)) throw error;
        setup.unsealed.push(...error.bundles);
      }
    }
  }

  /** For a call that runs the versions. */
  async run<T>(call: (thread: WorkerThread<TrialCalls>) => Promise<Halting<T>>, limitMs?: number): Promise<T> {
    const answer = await this.ask(call, limitMs);
    if ('result' in answer) return answer.result;
    // What was halted may still be running.
    this.spare.discard();
    throw 'optedIn' in answer.halt ? new OptedIn(answer.halt.optedIn) : new VersionBarred(answer.halt);
  }

  async ask<T>(call: (thread: WorkerThread<TrialCalls>) => Promise<T>, limitMs = STALL_MS): Promise<T> {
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

  private async open<T>(work: (session: TrialSession) => Promise<T>): Promise<T> {
    const { spare, setup, pulse } = this;
    try {
      await this.run((thread) => thread.call('openTrial', [setup, pulse.buffer]), LOADING_MS);
      const result = await work(this);
      await this.ask((thread) => thread.call('closeTrial', []));
      return result;
    } finally {
      // A sealed module must not find a connection that another left in a global.
      if (setup.unsealed.length > 0) spare.discard();
    }
  }
}
