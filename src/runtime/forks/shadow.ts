/** A shadow runs a new version beside the running one on live input. Its code is then kept, to be promoted. */
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { ContraflowError } from '../../base/errors.js';
import type { Deployment, Plan } from '../../workflow/plan.js';
import { bundleHash, type CompiledCode } from '../modules/bundle.js';
import type { ShadowReport } from '../public/changes.js';
import { LiveInput, ROUND_MS } from './live-input.js';
import type { Feed, ShadowRound } from './spare-thread.js';
import { type Ask, onSpareWorker, type SpareWorker, VersionBarred, VersionBroke } from './spare-worker.js';
import { Candidate, type ForkHost } from './trial.js';

/** The state of further keys is copied when they appear. */
const FIRST_KEYS = 10_000;
const KEPT_PER_SERVICE = 8;
/** For so long, a shadow that is out of date may still be the one that a caller means. */
const OUTDATED_KEPT_MS = 24 * 3_600_000;

/** Runs a service's next version beside a copy of the running one on live input, and reports how they differ. */
export async function shadowService(
  run: ForkHost,
  previous: Plan,
  next: Plan,
  service: string,
  durationMs: number,
): Promise<Omit<ShadowReport, 'id'>> {
  const candidate = new Candidate(run, previous, next, service);
  const setup = await candidate.setup();
  const input = new LiveInput(run, candidate.edges);
  let report = candidate.emptyReport();

  // If the forks must be opened again, they start from the same copy and input, unless they had got beyond those.
  let start: ShadowRound | undefined;
  let feeds: Feed[] = [];
  let end: number | undefined;
  const watermark = (): number => run.probes.watermark(next.ids[service]);

  async function firstRound(): Promise<ShadowRound> {
    // Records that were under way before the watch began must be in the copy.
    await run.lifecycle.unlessStopped(run.probes.passed());
    return { watermark: watermark(), copies: await candidate.copyState([], FIRST_KEYS), leftMs: Infinity };
  }

  async function rounds(ask: Ask): Promise<void> {
    start ??= await firstRound();
    const first = start;
    const whole = first.copies.every((copy) => copy.whole);
    end ??= performance.now() + durationMs;
    report = await ask((thread) => thread.call('runShadow', [first]));
    for (let leftMs = Infinity; leftMs > 0 && !input.closed; ) {
      // It is read before the wait, so that the records from before this watermark have arrived when it is applied.
      const reached = watermark();
      await sleep(ROUND_MS);
      leftMs = input.ended ? 0 : end - performance.now();
      if (feeds.length === 0) feeds = input.take();
      const keys = await ask((thread) => thread.call('feedTrial', [feeds, Infinity]));
      const copies = !whole && keys.length > 0 ? await candidate.copyState(keys, 0) : [];
      report = await ask((thread) => thread.call('runShadow', [{ copies, watermark: reached, leftMs }]));
      if (feeds.length > 0) start = undefined;
      feeds = [];
    }
  }

  const remarks: Pick<ShadowReport, 'notTried' | 'broke'> = {};
  const follow = (spare: SpareWorker): Promise<void> =>
    spare.trial(setup, rounds).catch((error) => {
      if (!(error instanceof VersionBarred) || error.notTried.side === 'new') throw error;
      remarks.notTried = { ...error.notTried, hint: 'The new version ran alone.' };
      return spare.trial({ ...setup, old: undefined }, rounds);
    });

  try {
    start = await firstRound();
    await onSpareWorker(run.workerMemoryMb, (spare) => Promise.race([follow(spare), input.stopped]));
  } catch (error) {
    if (error instanceof VersionBarred) {
      const { reason, place, hint } = error.notTried;
      const message = `the new version of "${service}" was not tried, and cannot be shadowed, because ${reason}`;
      throw new ContraflowError('CHANGE_REFUSED', { message, place, hint });
    }
    if (error instanceof VersionBroke) {
      const figures = report[error.side] ?? report.new;
      remarks.broke = { ...error.problem, side: error.side };
      figures.errors++;
      figures.problems.unshift({ message: error.message, place: error.problem.place, count: 1 });
    } else if (!input.ended) throw error;
  } finally {
    input.close();
  }
  return { ...report, ...remarks, missed: report.missed + input.missed };
}

export interface FinishedShadow {
  id: string;
  service: string;
  code: CompiledCode;
  /** Only those that the caller gave. The running version's may hold secrets. */
  params: Record<string, unknown>;
  version: string;
  /** The `codeRevision` of the version that it was compared with. */
  against: number;
  /** When it finished, in epoch milliseconds. */
  at: number;
}

export interface ShadowStore {
  list(): FinishedShadow[];
  /** `undefined` deletes it. */
  put(id: string, shadow: FinishedShadow | undefined): Promise<void>;
}

function inMemory(): ShadowStore {
  const shadows = new Map<string, FinishedShadow>();
  return {
    list: () => [...shadows.values()],
    put: async (id, shadow) => void (shadow ? shadows.set(id, shadow) : shadows.delete(id)),
  };
}

/** A promotion deploys the version whose report the caller saw, and is refused if that is in doubt. */
export class FinishedShadows {
  constructor(private readonly store: ShadowStore = inMemory()) {}

  /** Gives its id. The same code and params keep the id that they have. */
  async add(shadow: Omit<FinishedShadow, 'id' | 'at'>, { deployments }: Plan): Promise<string> {
    const content = ({ code, params }: typeof shadow): unknown => [bundleHash(code.bundle), params];
    const earlier = this.of(shadow.service);
    const same = earlier.find((other) => isDeepStrictEqual(content(other), content(shadow)));
    const [id, at] = [same?.id ?? randomBytes(4).toString('hex'), Date.now()];
    const surplus = earlier.filter((other) => other !== same).slice(KEPT_PER_SERVICE - 1);
    const expired = this.store
      .list()
      .filter((old) => old.against !== deployments[old.service]?.codeRevision && at - old.at > OUTDATED_KEPT_MS);
    for (const old of [...surplus, ...expired]) await this.forget(old.id);
    await this.store.put(id, { ...shadow, id, at });
    return id;
  }

  /** With no id, there must be only one. */
  choose(service: string, id: string | undefined, { codeRevision }: Deployment): FinishedShadow {
    const found = this.of(service).filter((shadow) => id === undefined || shadow.id === id);
    if (found.length > 1) {
      const list = found.map(({ id, version, code, at }) => {
        return `${id} (version ${version} of ${code.origin.use ?? code.origin.module ?? 'a query'}, ${new Date(at).toISOString()})`;
      });
      throw new ContraflowError('CHANGE_REFUSED', {
        message: `${found.length} versions of "${service}" have been shadowed: ${list.join(', ')}`,
        hint: 'Pass --shadow with the id from the report that you saw.',
      });
    }
    if (found[0]?.against === codeRevision) return found[0];
    const missing =
      id === undefined ? `no shadow of "${service}" has finished` : `"${service}" has no shadow "${id}" to promote`;
    throw new ContraflowError('CHANGE_REFUSED', {
      message: found[0] ? `"${service}" has changed since its shadow ran` : missing,
      hint: 'Deploy with --shadow, then promote.',
    });
  }

  forget(id: string): Promise<void> {
    return this.store.put(id, undefined);
  }

  /** Newest first. */
  private of(service: string): FinishedShadow[] {
    return this.store
      .list()
      .filter((shadow) => shadow.service === service)
      .sort((a, b) => b.at - a.at);
  }
}
