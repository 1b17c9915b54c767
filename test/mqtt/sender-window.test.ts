import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { SenderWindow } from '../../src/mqtt/sender-window.js';

let now = 0;
beforeEach(() => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'setImmediate'] });
  vi.spyOn(performance, 'now').mockImplementation(() => now);
});
afterEach(() => {
  vi.restoreAllMocks();
  vi.useRealTimers();
});

const STEP_MS = 0.25;

/**
 * A broker with a queue and a window, read as a source reads it, beside a journal that syncs each second at the latest.
 * One that `floods` answers an acknowledgement with its whole queue, as Mosquitto 2.0.11 does.
 */
function simulate(limit: number, rateAt: (ms: number) => number, seconds: number, floods = false) {
  now = 0;
  const window = new SenderWindow(
    () => {
      syncAt = Math.min(syncAt, now + 0.5);
    },
    floods ? 4 : 5,
  );
  const seen = { syncs: 0, reads: 0, longestQueue: 0, read: 0 };
  let [queued, inSocket, unanswered, restsUntil, rested, syncAt] = [0, 0, 0, 0, false, Infinity];
  let answered = false;
  for (; now < seconds * 1000; now += STEP_MS) {
    queued += (rateAt(now) * STEP_MS) / 1000;
    if (now % 1 === 0) vi.advanceTimersByTime(1);
    const sent = Math.min(
      Math.floor(queued),
      floods && answered ? Infinity : Math.max(0, limit - inSocket - unanswered),
    );
    [queued, inSocket] = [queued - sent, inSocket + sent];
    seen.longestQueue = Math.max(seen.longestQueue, queued);
    if (inSocket > 0 && now >= restsUntil) {
      syncAt = Math.min(syncAt, now + Math.min(1000, window.received(inSocket, rested)) + 0.5);
      [unanswered, seen.read, seen.reads, inSocket] = [unanswered + inSocket, seen.read + inSocket, seen.reads + 1, 0];
      restsUntil = now + window.restMs(98);
      rested = restsUntil > now;
    }
    answered = now >= syncAt;
    if (!answered) continue;
    window.acknowledged(unanswered);
    [unanswered, syncAt, seen.syncs] = [0, Infinity, seen.syncs + 1];
  }
  return seen;
}

test.each([100, 1000, 8000])('a wide window at %i a second soon costs few syncs and reads', (rate) => {
  const [early, all] = [30, 60].map((seconds) => simulate(65_535, () => rate, seconds));
  expect(all.syncs - early.syncs).toBeLessThan(45);
  expect(all.reads - early.reads).toBeLessThan(450);
});

test.each([
  ['from the start', () => 10_000],
  ['after a silence', (ms: number) => (ms < 5000 ? 0 : 10_000)],
  ['after a trickle', (ms: number) => (ms < 5000 ? 100 : 10_000)],
  ['in bursts', (ms: number) => (ms % 1700 < 900 ? 30 : 10_000)],
])("a window of 20 holds 10,000 a second %s, within Mosquitto's queue", (_, rateAt) => {
  expect(simulate(20, rateAt, 20).longestQueue).toBeLessThan(1000);
  expect(simulate(20, rateAt, 20, true).longestQueue).toBeLessThan(1000);
});

test('a wide window whose feed comes in bursts costs about a sync for each', () => {
  const [early, all] = [30, 60].map((seconds) => simulate(65_535, (ms) => (ms % 500 < 100 ? 5000 : 0), seconds));
  expect(all.syncs - early.syncs).toBeLessThan(2 * 60);
});

/** How long a sender waits in all, if it sends each message so long after the answer to the last. */
function waitOf(pauseMs: number, messages: number) {
  const window = new SenderWindow(() => {});
  let waited = 0;
  for (let sent = 0; sent < messages; sent++) {
    now += pauseMs;
    const wait = Math.min(1000, window.received(1));
    [now, waited] = [now + wait, waited + wait];
    window.acknowledged(1);
  }
  return waited;
}

test.each([0.2, 5, 30])('a sender that waits for each answer, %i ms away, is not slowed', (pauseMs) => {
  expect(waitOf(pauseMs, 3)).toBe(0);
  expect(waitOf(pauseMs, 1000)).toBeLessThan(0.01 * pauseMs * 1000);
});

test('a sender that empties its queue in one go, and then waits for each answer, is held up only briefly', () => {
  let hurried = false;
  const window = new SenderWindow(() => {
    hurried = true;
  });
  now += 1;
  window.received(100);
  window.acknowledged(100);
  const began = now;
  for (let sent = 0; sent < 200; sent++) {
    hurried = false;
    now += 1;
    const deadline = now + Math.min(1000, window.received(1));
    for (; now < deadline && !hurried; now++) vi.advanceTimersByTime(1);
    window.acknowledged(1);
  }
  expect(now - began).toBeLessThan(200 + 120);
});

test('a device that pauses after each answer never waits for more than a tenth of its pause', () => {
  expect(waitOf(500, 100)).toBeLessThan(100 * 50);
});

test('a device that reports now and then does not hurry the journal', () => {
  expect(waitOf(10_000, 10)).toBeGreaterThan(9900);
});
