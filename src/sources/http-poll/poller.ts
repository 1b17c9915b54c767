/** One poll: wait as long as the server needs, fetch, and keep what is new. */

import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { backoffDelay } from '../../base/backoff.js';
import { messageOf } from '../../base/errors.js';
import type { Poller, PollResult } from '../../connector/define.js';
import { createDecoder } from '../../formats/decoder.js';
import { excerpt } from '../../http/answers.js';
import { ConditionalGet, GetFailed, type Validators } from '../../http/conditional-get.js';
import { usesArrivalTime } from '../../workflow/feeds.js';
import { withoutRepeats } from './repeats.js';
import type { HttpPollSpec } from './settings.js';
import { splitAnswer } from './split.js';

interface Position extends Validators {
  /** Which request the validators are for. */
  request: string;
}

const FIRST_RETRY_MS = 1000;

export async function openPoller(spec: HttpPollSpec, signal: AbortSignal): Promise<Poller> {
  const feed = await ConditionalGet.create(spec, signal, 'SOURCE_FAILED');
  const decoder = createDecoder(spec);
  const request = requestId(spec);
  let failures = 0;
  /** On the monotonic clock. */
  let notBefore = 0;

  function split(body: Buffer): Buffer[] {
    try {
      return splitAnswer(body, spec, decoder);
    } catch (error) {
      const start = excerpt(body.toString('utf8', 0, 4096), spec).slice(0, 100);
      // With a status, since asking again at once would only bring the same.
      throw new GetFailed(`The answer of ${feed.name} ${messageOf(error)}. It starts with: ${start}`, 200);
    }
  }

  async function read(position: string | undefined, note: string | undefined): Promise<PollResult> {
    const stored = position === undefined ? undefined : (JSON.parse(position) as Position);
    const fetched = await feed.get(stored?.request === request ? stored : undefined);
    notBefore = performance.now() + fetched.waitMs;
    const reached = JSON.stringify({ ...fetched.validators, request } satisfies Position);
    if (fetched.unchanged) return { values: [], position: reached };
    const values = split(fetched.body);
    // A record with no time of its own says how things stand now, so it is news even if it reads the same.
    if (usesArrivalTime(spec)) return { values, position: reached };
    return { ...(await withoutRepeats(values, note, decoder)), position: reached };
  }

  return {
    every: spec.every,
    async poll(position, note) {
      // A pause that the server asks for after a good answer is no silence of the vehicles either.
      if (failures === 0 && notBefore - performance.now() > FIRST_RETRY_MS) {
        failures++;
        throw new Error(`${feed.name} has asked for a pause with Retry-After`);
      }
      while (performance.now() < notBefore) await sleep(notBefore - performance.now(), undefined, { signal });
      try {
        const result = await read(position, note);
        failures = 0;
        return result;
      } catch (error) {
        notBefore = Math.max(notBefore, performance.now() + pauseAfter(error, ++failures, spec.every));
        throw error;
      }
    },
    close: () => feed.close(),
  };
}

/** A fault that may pass is tried again soon. After any other the source keeps its pace, since feeds have quotas. */
function pauseAfter(error: unknown, failures: number, every: number): number {
  const { status = 500, waitMs = 0 } = error instanceof GetFailed ? error : {};
  const mayPass = status >= 500 || status === 408;
  return Math.max(waitMs, mayPass ? backoffDelay({ firstMs: FIRST_RETRY_MS, longestMs: every }, failures) : every);
}

/** A position is stored in the clear, so a password stays out of it even as a hash. */
function requestId({ url, format, records }: HttpPollSpec): string {
  const { origin, pathname, search } = new URL(url);
  const asked = JSON.stringify([origin, pathname, search, format, records]);
  return createHash('sha256').update(asked).digest('base64url').slice(0, 8);
}
