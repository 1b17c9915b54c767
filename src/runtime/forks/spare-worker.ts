/** The main thread's end of a spare worker: a thread for code that is not yet trusted to finish, or to stay inside. */
import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import { Mutex } from '../../base/waiting.js';
import type { Deployment, ServiceDescription } from '../../workflow/plan.js';
import { type Bundle, bundleHash } from '../modules/bundle.js';
import { locateError, placeInCode } from '../modules/locate.js';
import type { ServiceSettings } from '../modules/module-cache.js';
import { OPT_IN_HINT } from '../modules/seal.js';
import type { NotTried } from '../public/changes.js';
import { DEFAULT_MEMORY_MB, type Look, type Stall, watchProgress } from '../workers/stall-watch.js';
import { WorkerThread } from '../workers/worker-thread.js';
import type { ReplayThread } from './replay-thread.js';
import type { SpareThread } from './spare-thread.js';
import type { Halting, Side, TrialSetup } from './version.js';

const STALL_MS = 5000;
const LOADING_MS = 20_000;
const MAX_GROWTH_MB = 512;
const PING_MS = 250;
const UNKNOWN: ServiceDescription = { version: '?', keyed: false, concurrency: 0, states: [], migrates: [] };

export type Spare = WorkerThread<Pick<SpareThread, keyof SpareThread> & Pick<ReplayThread, keyof ReplayThread>>;

/** Makes a call of an open trial. It rejects with VersionBroke or VersionBarred. */
export type Ask = <T>(call: (thread: Spare) => Promise<Halting<T>>, limitMs?: number) => Promise<T>;

/** One of the two versions hung the spare worker, ended it, or would not load. */
export class VersionBroke extends Error {
  constructor(
    readonly side: Side,
    readonly problem: Problem,
    /** What it did, with no word of a trial. */
    readonly fault: string = problem.message,
  ) {
    super(problem.message);
  }
}

/** One of the two versions may not be run. */
export class VersionBarred extends Error {
  constructor(readonly notTried: NotTried) {
    super(notTried.reason);
  }
}

/** The thread hung or died while that version had its turn. If it was caught in a loop, the stack says where. */
class Breakdown extends Error {
  constructor(
    message: string,
    readonly side: Side,
    override readonly stack = '',
    /** The one whose turn came last. */
    readonly node?: number,
  ) {
    super(message);
  }

  problemIn(bundle: Bundle, doing: string): Problem {
    return { message: `${doing}: ${this.message}`, place: locateError(this, bundle) ?? placeInCode(bundle) };
  }
}

/** The thread starts when it is first needed, and is ended when the work is done. */
export async function onSpareWorker<T>(
  memoryMb: number | undefined,
  work: (spare: SpareWorker) => Promise<T>,
): Promise<T> {
  const spare = new SpareWorker(memoryMb);
  try {
    return await work(spare);
  } finally {
    spare.stop();
  }
}

export class SpareWorker {
  private current: { thread: Spare; started: Promise<void> } | undefined;
  /** Users of the thread take turns, so that none is blamed for another's breakdown. */
  private readonly turns = new Mutex();
  private stopped = false;

  constructor(readonly memoryMb: number = DEFAULT_MEMORY_MB) {}

  /** Blames the bundle if the thread hangs or dies. */
  load<T>(bundle: Bundle, doing: string, call: (thread: Spare) => Promise<T>): Promise<T> {
    return this.blaming(call, () => ({ bundle, doing }));
  }

  /** The same where several nodes run. `suspect` is told which had the last turn. */
  blaming<T>(
    call: (thread: Spare) => Promise<T>,
    suspect: (node?: number) => { bundle: Bundle; doing: string },
  ): Promise<T> {
    return this.turns
      .run(() => this.watch(call, LOADING_MS))
      .catch((error) => {
        if (!(error instanceof Breakdown)) throw error;
        const { bundle, doing } = suspect(error.node);
        throw new ContraflowError('MODULE_INVALID', error.problemIn(bundle, doing));
      });
  }

  /** Loads both versions, and does the work. It starts again, unsealed, if a module turns out to have `trial: true`. */
  async trial<T>(setup: TrialSetup, work: (ask: Ask) => Promise<T>, keysOnly = false): Promise<T> {
    const unsealed = setup.unsealed.length;
    const ask: Ask = async (call, limitMs = STALL_MS) => {
      const answer = await this.watch(call, limitMs).catch((error) => Promise.reject(this.blamed(error, setup)));
      if ('result' in answer) return answer.result;
      // What was halted may still be running.
      this.discard();
      if (!('optedIn' in answer.halt)) throw new VersionBarred(answer.halt);
      setup.unsealed.push(...answer.halt.optedIn);
      throw new Error('a sealed module has `trial: true`');
    };
    try {
      return await this.turns.run(async () => {
        try {
          await ask((thread) => thread.call('openTrial', [setup, keysOnly]), LOADING_MS);
          return await work(ask);
        } finally {
          // A sealed module must not find a connection that another left in a global.
          if (setup.unsealed.length > 0) this.discard();
        }
      });
    } catch (error) {
      if (setup.unsealed.length === unsealed) throw error;
      return this.trial(setup, work, keysOnly);
    }
  }

  stop(): void {
    this.stopped = true;
    this.discard();
  }

  /** The next call starts a new thread. */
  discard(): void {
    void this.current?.thread.stop();
    this.current = undefined;
  }

  private blamed(error: unknown, { service, bundles, ...plans }: TrialSetup): unknown {
    const didNotLoad = error instanceof ContraflowError && error.code === 'MODULE_INVALID';
    if (didNotLoad && this.current?.thread.tracker.read().version === 'old') {
      return new VersionBroke('old', { message: `the running version did not load again: ${messageOf(error)}` });
    }
    if (!(error instanceof Breakdown)) return error;
    const bundleOf = (side: Side): Bundle => bundles[(plans[side] ?? plans.new).deployments[service].bundle];
    // A loop in a timer's callback may start while the other version has its turn.
    const suspects: Side[] = !plans.old ? ['new'] : error.side === 'old' ? ['old', 'new'] : ['new', 'old'];
    const side = suspects.find((suspect) => locateError(error, bundleOf(suspect))) ?? suspects[0];
    const doing = `trying the ${side === 'old' ? 'running' : 'new'} version of "${service}"`;
    return new VersionBroke(side, error.problemIn(bundleOf(side), doing), error.message);
  }

  /** Rejects with a Breakdown if the thread dies, or if its turn tracker stands still for `limitMs`. */
  private async watch<T>(call: (thread: Spare) => Promise<T>, limitMs: number): Promise<T> {
    if (this.stopped) throw new ContraflowError('UNAVAILABLE', 'the spare worker was stopped');
    if (!this.current) {
      const thread: Spare = new WorkerThread(-1, undefined, { memoryMb: this.memoryMb });
      this.current = { thread, started: thread.call('ping', []) };
    }
    const { thread, started } = this.current;
    await started;
    const growthMb = Math.min(MAX_GROWTH_MB, this.memoryMb / 4);
    let stopWatching = (): void => {};
    const stalled = new Promise<Stall>((resolve) => {
      const look = (): Look => ({ progress: thread.tracker.read().beats, limitMs, growthMb });
      stopWatching = watchProgress(look, () => thread.memory(), resolve).stop;
    });
    let found: [message: string, stack?: string];
    try {
      const answer = await Promise.race([call(thread).then((result) => ({ result })), stalled]);
      if (typeof answer === 'object') return answer.result;
      found = await diagnose(thread, answer, limitMs / 1000);
    } catch (error) {
      if (error instanceof ContraflowError && error.code !== 'WORKER_FAILED') throw error;
      const cause = (error as Error).cause as NodeJS.ErrnoException | undefined;
      found = [cause?.code === 'ERR_WORKER_OUT_OF_MEMORY' ? 'it ran out of memory' : messageOf(error)];
    } finally {
      stopWatching();
    }
    this.discard();
    const { version, turn } = thread.tracker.read();
    throw new Breakdown(found[0], version, found[1], turn?.node);
  }
}

async function diagnose(thread: Spare, stall: Stall, seconds: number): Promise<[message: string, stack?: string]> {
  if (stall === 'memory') return ['it kept taking memory', await thread.stack()];
  const answers = await Promise.race([thread.call('ping', []).then(() => true), sleep(PING_MS, false)]);
  if (answers) return [`it waited ${seconds} s for a call that did not finish`];
  return [`it made no progress for ${seconds} s, as in an endless loop`, await thread.stack()];
}

export interface Loading {
  name: string;
  bundle: Bundle;
  settings: ServiceSettings;
  /** The version is not about to go live. */
  preview: boolean;
  running: Deployment | undefined;
}

/** Loads a service to learn what the plan must know of it. In a preview, its top level does not reach outside. */
export async function loadService(
  spare: SpareWorker,
  { name, bundle, settings, preview, running }: Loading,
): Promise<{ description: ServiceDescription; warnings: Problem[] }> {
  const doing = `loading the service "${name}"`;
  const { description, reach, optedIn, durability } = await spare.load(bundle, doing, async (thread) => {
    const found = await thread.call('inspectSealed', [name, bundle, settings]);
    // It may have left timers that cannot cope with stand-ins.
    if (found.reach) spare.discard();
    return found;
  });
  // Code that runs already must still take new params, and a rollback must always be possible.
  const hasRun = [running?.bundle, running?.previous?.bundle].includes(bundleHash(bundle));
  if (durability.refusals.length > 0 && !hasRun) throw new ContraflowError('MODULE_INVALID', durability.refusals);
  const warnings = [...durability.refusals, ...durability.warnings];
  if (!reach) return { description: description as ServiceDescription, warnings };
  if (optedIn || !preview) {
    const load = (own: SpareWorker): Promise<ServiceDescription> =>
      own.load(bundle, doing, (thread) => thread.call('inspect', [name, bundle, settings]));
    return { description: await onSpareWorker(spare.memoryMb, load), warnings };
  }
  const unknown = description ? '' : ', so its version and its states are unknown';
  const message = `"${name}" was not loaded in full, because its top level ${reach.what}${unknown}`;
  const { version, keyed, sole, concurrency, retries, states, operators } = running ?? UNKNOWN;
  return {
    description: description ?? { version, keyed, sole, concurrency, retries, states, operators, migrates: [] },
    warnings: [...warnings, { message, place: reach.place, hint: OPT_IN_HINT }],
  };
}
