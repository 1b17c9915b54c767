/** The replays that a workflow is running. Each holds a spare worker and a place in the history until it is closed. */

import { ContraflowError, type Problem } from '../../base/errors.js';
import { redact, redactInJson } from '../../base/redaction.js';
import { timeOfMoment } from '../../formats/time/moment.js';
import type { BundleStore } from '../modules/bundle.js';
import type { Replay, ReplayedRecord, ReplayOptions, ReplayUpdate } from '../public/replay.js';
import { type HistoryReader, type JournalHistory, momentText } from './journal-history.js';
import type { Replayed } from './replay-plans.js';
import { type ReplayRequest, ReplayRun } from './replay-run.js';
import { SpareWorker } from './spare-worker.js';
import type { ForkHost } from './trial.js';

/** Each takes a thread. */
const MOST_AT_ONCE = 4;
const CANCELLED = new ContraflowError('CHANGE_REFUSED', 'it was cancelled, and the running version stays');

export type ReplayHost = Pick<ForkHost, 'lifecycle' | 'workerMemoryMb'> & { readonly journalHistory: JournalHistory };

/** A version, with the store that has its code. */
export interface Tried extends Replayed {
  bundleStore: BundleStore;
}

export interface OpenReplay {
  readonly run: ReplayRun;
  readonly reader: HistoryReader;
  /** It aborts once the replay is closed, which a stop of the workflow does too. */
  readonly signal: AbortSignal;
  close(): void;
}

export class Replays {
  private readonly running = new Set<OpenReplay>();

  constructor(private readonly host: ReplayHost) {}

  /** With `endsInput`, the version's open windows close at the end, as they do at the end of a file. */
  async stream(
    { warnings, ...tried }: Tried & { warnings: Problem[] },
    options: ReplayOptions,
    endsInput = false,
  ): Promise<Replay> {
    const { run, reader, signal, close } = await this.open(tried, options, tried.diff ? 'differences' : 'all');
    async function* updates(): AsyncIterator<ReplayUpdate> {
      try {
        for (const steps of [run.advance(await reader.end('arrived')), run.settle(endsInput)])
          for await (const { ndjson } of steps) yield updateOf(ndjson, run);
        yield Object.assign(updateOf('', run), { summary: await run.summary() });
      } catch (error) {
        if (signal.reason !== CANCELLED) throw signal.reason ?? error;
      } finally {
        close();
      }
    }
    return { warnings, stop: close, [Symbol.asyncIterator]: updates };
  }

  async open(
    { bundleStore, ...tried }: Tried,
    options: ReplayOptions,
    shows: ReplayRequest['shows'],
  ): Promise<OpenReplay> {
    const { host, running } = this;
    const span = spanOf(options);
    const { bundle } = tried.next.deployments[tried.service];
    const bundles = { [bundle]: await bundleStore.get(bundle) };
    await host.lifecycle.refuseIfEnding();
    const reader = await host.journalHistory.open(span.since);
    if (running.size >= MOST_AT_ONCE) {
      reader.close();
      const message = `${MOST_AT_ONCE} replays of this workflow are running already, which is the limit`;
      throw new ContraflowError('UNAVAILABLE', { message, hint: 'Wait for one to end.' });
    }
    const [spare, closing] = [new SpareWorker(host.workerMemoryMb), new AbortController()];
    const close = (reason: unknown): void => {
      if (!running.delete(replay)) return;
      closing.abort(reason);
      spare.stop();
      reader.close();
      host.lifecycle.changed.notify();
    };
    const allowOutside = options.allowOutside === true;
    const run = new ReplayRun(reader, spare, { ...tried, ...span, bundles, allowOutside, shows });
    const replay: OpenReplay = { run, reader, signal: closing.signal, close: () => close(CANCELLED) };
    running.add(replay);
    host.lifecycle.until(() => closing.signal.aborted).catch(close);
    return replay;
  }
}

function spanOf(options: ReplayOptions): { since: number; until: number } {
  const now = Date.now();
  const since = timeOfMoment('since', options.since, now);
  const until = options.until === undefined ? Infinity : timeOfMoment('until', options.until, now);
  if (since > now + 1000) throw new ContraflowError('BAD_REQUEST', `since: ${momentText(since)} is in the future`);
  if (until <= since)
    throw new ContraflowError(
      'BAD_REQUEST',
      `until (${momentText(until)}) must be later than since (${momentText(since)})`,
    );
  return { since, until };
}

function updateOf(lines: string, { progress }: ReplayRun): ReplayUpdate {
  const records = (): ReplayedRecord[] => JSON.parse(`[${lines.trimEnd().replaceAll('\n', ',')}]`);
  return {
    progress: { ...progress },
    get records() {
      return records();
    },
    // Hiding a secret in the finished text could break its syntax.
    get ndjson() {
      return redact(lines) === lines
        ? lines
        : records().reduce((all, it) => `${all}${JSON.stringify(it, redactInJson)}\n`, '');
    },
  };
}
