/** A workflow's views, as the main thread reaches them. Their thread starts with the first view. */

import { rm } from 'node:fs/promises';
import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../base/errors.js';
import { Thread } from '../../base/threads.js';
import { Condition } from '../../base/waiting.js';
import { alreadyClosed } from '../failures.js';
import type { ViewSettings } from './contracts.js';
import type { ViewCalls, ViewEvent } from './view-thread.js';

type ViewThread = Thread<ViewCalls, ViewEvent>;

export class ViewStore {
  /** Notified when a view has changed or gone, and at the close. */
  readonly changed = new Condition();
  /** By folder, what each view last said of itself. */
  readonly reports = new Map<string, ViewEvent>();
  /** Why the views that were removed cannot be deleted. */
  problem: string | undefined;
  closed = false;
  private wanted: Map<string, ViewSettings> | undefined;
  private thread: ViewThread | undefined;
  private arranged: Promise<unknown> = Promise.resolve();

  constructor(private readonly folder: string) {}

  /** Takes the views by the names of their folders, and deletes all others. */
  keepOnly(wanted: Map<string, ViewSettings>): void {
    if (this.closed || isDeepStrictEqual(wanted, this.wanted)) return;
    this.wanted = wanted;
    for (const name of this.reports.keys()) if (!wanted.has(name)) this.reports.delete(name);
    this.arrange();
    this.changed.notify();
  }

  has(name: string): boolean {
    return this.wanted?.has(name) ?? false;
  }

  readonly call: ViewThread['call'] = async (method, args) => {
    if (this.thread?.ended && !this.closed) this.arrange();
    await this.arranged;
    if (this.closed || !this.thread) throw alreadyClosed(this.folder);
    return this.thread.call(method, args);
  };

  /** No view's files change during the work. */
  async paused(work: () => Promise<void>): Promise<void> {
    await this.arranged;
    const thread = this.thread?.ended ? undefined : this.thread;
    await thread?.call('pause', []);
    await work().finally(() => thread?.tell('resume', []));
  }

  async close(): Promise<void> {
    this.closed = true;
    this.changed.notify();
    await this.arranged;
    await this.thread?.call('close', []).catch(() => {});
    await this.thread?.stop();
  }

  private arrange(): void {
    const wanted = this.wanted as Map<string, ViewSettings>;
    const work = (): Promise<void> => {
      if (wanted.size === 0 && !this.thread) return rm(this.folder, { recursive: true, force: true });
      if (!this.thread || this.thread.ended) this.thread = this.startThread();
      return this.thread.call('keepOnly', [wanted]);
    };
    this.arranged = this.arranged.then(work).then(
      () => (this.problem = undefined),
      (error) => (this.problem = messageOf(error)),
    );
  }

  private startThread(): ViewThread {
    const event = (report: ViewEvent): void => {
      if (this.has(report.name)) this.reports.set(report.name, report);
      this.changed.notify();
    };
    return new Thread('view-thread.cjs', { workerData: this.folder, quiet: true, event });
  }
}
