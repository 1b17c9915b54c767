/** Everything that is under way between the parts, and the loop that lets a seed choose what happens next. */
import { vi } from 'vitest';
import type { Random } from './scenario.js';

const MOST_STEPS = 100_000;

export class Network {
  private readonly channels = new Map<string, (() => void)[]>();
  /** For a while, one channel delivers nothing unless nothing else is under way. */
  private slow: string | undefined;

  constructor(private readonly random: Random) {}

  readonly deliver = (channel: string, delivery: () => void) => {
    const waiting = this.channels.get(channel) ?? [];
    waiting.push(delivery);
    this.channels.set(channel, waiting);
  };

  /** Resolves with the work's result when its turn has come. */
  later<T>(channel: string, work: () => T): Promise<T> {
    return new Promise((resolve) => this.deliver(channel, () => resolve((async () => work())())));
  }

  /** Loses all that is under way. */
  clear() {
    this.channels.clear();
  }

  /** Makes a few deliveries and calls `act`, until that returns true. Time passes only here. */
  async run(act: () => boolean) {
    for (let steps = 0; !act(); steps++) {
      if (steps === MOST_STEPS) throw new Error('the simulation is stuck');
      vi.advanceTimersByTime(this.channels.size === 0 ? 100 : this.random(8));
      for (let count = 1 + this.random(4); count > 0 && this.channels.size > 0; count--) this.deliverOne();
      await new Promise(setImmediate);
    }
  }

  private deliverOne() {
    const names = [...this.channels.keys()];
    if (this.random(40) === 0) this.slow = names[this.random(names.length)];
    const quick = names.length > 1 ? names.filter((name) => name !== this.slow) : names;
    const name = quick[this.random(quick.length)];
    const waiting = this.channels.get(name) as (() => void)[];
    if (waiting.length === 1) this.channels.delete(name);
    waiting.shift()?.();
  }
}

/** Runs the work with a clock and a `Math.random` that follow from the seed alone. */
export async function withSeededWorld<T>(random: Random, work: (network: Network) => Promise<T>): Promise<T> {
  const realRandom = Math.random;
  vi.useFakeTimers({
    now: 1_800_000_000_000,
    toFake: ['Date', 'performance', 'setTimeout', 'clearTimeout', 'setInterval', 'clearInterval'],
  });
  Math.random = () => random(2 ** 30) / 2 ** 30;
  try {
    return await work(new Network(random));
  } finally {
    Math.random = realRandom;
    vi.useRealTimers();
    // Calls that a crash left open must not draw from the next seed.
    for (let turns = 0; turns < 8; turns++) await new Promise(setImmediate);
  }
}
