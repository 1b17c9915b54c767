/**
 * The entry point of the thread that holds a workflow's views, so that neither a commit nor a query stalls its sources.
 * As a child process, it looks for damage in one view.
 */

import { join } from 'node:path';
import { isMainThread, workerData } from 'node:worker_threads';
import { messageOf } from '../../base/errors.js';
import { postEvent, serveCalls } from '../../base/threads.js';
import { Deferred, Mutex } from '../../base/waiting.js';
import { disk, isDiskFull, prepareFolder, TEMPORARY_SUFFIX } from '../disk.js';
import { alreadyClosed, storageFailure } from '../failures.js';
import type { PageQuery, PastQuery, ViewBatch, ViewSettings, ViewUsage } from './contracts.js';
import { changesFrom, latestPage, pastPage } from './queries.js';
import { reportDamage } from './verify.js';
import { View } from './view.js';

/** The wall clock may jump, and a failure may pass. */
const LONGEST_WAIT_MS = 60_000;

const root = workerData as string;

export interface ViewEvent {
  name: string;
  usage?: ViewUsage;
  problem?: string;
}

/** A view that is opened at its first use, and tidied around each. */
class HeldView {
  private readonly mutex = new Mutex();
  private view: View | undefined;
  private timer: NodeJS.Timeout | undefined;
  private closed = false;
  private told = '';

  constructor(
    private readonly name: string,
    public settings: ViewSettings,
  ) {}

  use<T>(work: (view: View) => T | Promise<T>): Promise<T> {
    const folder = join(root, this.name);
    const checkWanted = (): void => {
      if (this.closed) throw alreadyClosed(folder);
    };
    return this.mutex.run(async () => {
      checkWanted();
      let problem: string | undefined;
      try {
        this.view ??= await View.open(folder, this.settings, checkWanted);
        this.view.settings = this.settings;
        const { view } = this;
        await view.tidy().catch((error) => {
          // On a full disk it can still be read.
          if (view.rekeying || !isDiskFull(error)) throw error;
          problem = messageOf(error);
        });
        return await work(view);
      } catch (cause) {
        const error = storageFailure(folder, cause);
        if (error.code !== 'BAD_REQUEST') problem = messageOf(error);
        throw error;
      } finally {
        this.report(problem);
      }
    });
  }

  readonly review = (): void => void use(this.name, () => {}).catch(() => {});

  idle(): Promise<void> {
    return this.mutex.idle();
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.mutex.run(async () => this.view?.close());
    clearTimeout(this.timer);
  }

  private report(problem: string | undefined): void {
    const event: ViewEvent = { name: this.name, usage: this.view?.usage, problem };
    if (JSON.stringify(event) !== this.told) postEvent(event);
    this.told = JSON.stringify(event);
    const dueMs = this.view && !problem ? this.view.expiresAt - Date.now() : Infinity;
    clearTimeout(this.timer);
    this.timer = setTimeout(this.review, Math.min(LONGEST_WAIT_MS, Math.max(1, dueMs)));
  }
}

const views = new Map<string, HeldView>();
const arranging = new Mutex();
/** Each ends one pause. */
const pauses: Deferred[] = [];

async function use<T>(name: string, work: (view: View) => T | Promise<T>): Promise<T> {
  await arranging.idle();
  const held = views.get(name);
  if (!held) throw alreadyClosed(join(root, name));
  return held.use(work);
}

async function closeAllBut(wanted: Map<string, ViewSettings>): Promise<void> {
  for (const [name, held] of views) {
    if (wanted.has(name)) continue;
    views.delete(name);
    await held.close();
  }
}

/** Each view is named by its folder. */
const calls = {
  /** Deletes all others. */
  keepOnly: (wanted: Map<string, ViewSettings>) =>
    arranging.run(async () => {
      await closeAllBut(wanted);
      for (const [name, settings] of wanted) {
        const held = views.get(name) ?? new HeldView(name, settings);
        views.set(name, held);
        held.settings = settings;
      }
      for (const name of (await prepareFolder(root)).filter((name) => !wanted.has(name))) {
        // Renamed first, so that a crash cannot leave half a view under its name.
        await disk.rename(join(root, name), join(root, name + TEMPORARY_SUFFIX));
        await disk.remove(join(root, name + TEMPORARY_SUFFIX));
      }
      for (const held of views.values()) held.review();
    }),
  write: (name: string, batches: ViewBatch[]) =>
    use(name, async (view) => {
      const refusals = await view.write(batches);
      await view.tidy();
      return refusals;
    }),
  progress: (name: string) => use(name, (view) => view.progress),
  usage: (name: string) => use(name, (view) => view.usage),
  latest: (name: string, query: PageQuery) => use(name, ({ slices }) => latestPage(slices, query)),
  past: (name: string, query: PastQuery) => use(name, ({ slices }) => pastPage(slices, query)),
  changes: (name: string, from: number, key: string | undefined) =>
    use(name, ({ slices }) => changesFrom(slices, from, key)),
  /** Resolves once no file changes any more, which holds until `resume`. */
  pause(): Promise<void> {
    const [begun, ended] = [new Deferred(), new Deferred()];
    pauses.push(ended);
    void arranging.run(async () => {
      await Promise.all([...views.values()].map((held) => held.idle()));
      begun.resolve();
      await ended.promise;
    });
    return begun.promise;
  },
  resume: () => pauses.shift()?.resolve(),
  close: () => arranging.run(() => closeAllBut(new Map())),
};

export type ViewCalls = typeof calls;

if (isMainThread) void reportDamage(process.argv[2]);
else serveCalls(calls);
