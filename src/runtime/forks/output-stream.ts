/** Runs one version on a fork, on a spare worker, and streams its output. Where its input comes from is the caller's. */
import { Readable } from 'node:stream';
import { isDeepStrictEqual } from 'node:util';
import { ContraflowError } from '../../base/errors.js';
import type { QueryFindings, QueryUpdate } from '../public/handles.js';
import { DEFAULT_MEMORY_MB } from '../workers/stall-watch.js';
import type { OutputRound } from './output-fork.js';
import type { Feed } from './spare-thread.js';
import { type Ask, onSpareWorker, VersionBarred, VersionBroke } from './spare-worker.js';
import type { TrialSetup } from './version.js';

/** Several may run beside the workers, whose memory they must leave alone. */
const MOST_MEMORY_MB = 512;
const FINDINGS_EVERY_MS = 1000;
const NO_FINDINGS: QueryFindings = { unread: 0, missed: 0, deadLetters: {}, causes: [], warnings: [] };

export interface ForkInput {
  /** Undefined at the end. A rejection fails the stream. */
  next(): Promise<(OutputRound & { feeds: Feed[] }) | undefined>;
  /** How many records it has left out. */
  readonly missed: number;
  /** Resolves if the stream is to end at once, as it does after `close`. */
  readonly stopped: Promise<void>;
  close(): void;
}

/** Gives `QueryUpdate`s. It never waits for its reader, and destroying it ends the thread. */
export function streamOutput(setup: TrialSetup, input: ForkInput, memoryMb = DEFAULT_MEMORY_MB): Readable {
  let isWanted = true;
  let [told, toldAt] = [NO_FINDINGS, -Infinity];
  const stream = new Readable({
    objectMode: true,
    highWaterMark: 1,
    read: () => {
      isWanted = true;
    },
    destroy: (error, done) => {
      input.close();
      done(error);
    },
  });

  async function deliver(ask: Ask): Promise<void> {
    for (let hasMore = true; hasMore && isWanted; ) {
      const { records, more, ...found } = await ask((thread) => thread.call('fetchOutput', []));
      const findings = { unread: input.missed, ...found };
      const isNews = performance.now() - toldAt >= FINDINGS_EVERY_MS && !isDeepStrictEqual(findings, told);
      if (isNews) [told, toldAt] = [findings, performance.now()];
      if (isNews || records.length > 0) {
        isWanted = false;
        stream.push({ records, ...(isNews && { findings }) } satisfies QueryUpdate);
        await new Promise(setImmediate);
      }
      hasMore = more;
    }
  }

  async function rounds(ask: Ask): Promise<void> {
    for (let next = await input.next(); next; next = await input.next()) {
      let { feeds, ...round } = next;
      for (let isDone = false; !isDone; [feeds, round] = [[], { ...round, tables: {} }]) {
        isDone = await ask((thread) => thread.call('runOutput', [feeds, round]));
        await deliver(ask);
      }
    }
    toldAt = -Infinity;
    await deliver(ask);
  }

  onSpareWorker(Math.min(memoryMb, MOST_MEMORY_MB), (spare) =>
    Promise.race([spare.trial(setup, rounds), input.stopped]),
  )
    .then(
      () => stream.push(null),
      (error) => stream.destroy(explained(error)),
    )
    .finally(() => input.close());
  // Its reader gets the error when it next reads.
  return stream.on('error', () => {});
}

function explained(error: Error): Error {
  if (error instanceof VersionBroke) {
    const { place } = error.problem;
    return new ContraflowError('MODULE_INVALID', { message: `it was ended, because ${error.fault}`, place });
  }
  if (!(error instanceof VersionBarred)) return error;
  const { reason, place } = error.notTried;
  const hint = 'What runs beside a workflow may not reach the outside world.';
  return new ContraflowError('MODULE_INVALID', { message: `it was ended, because ${reason}`, place, hint });
}
