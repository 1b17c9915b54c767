import { getPriority, setPriority } from 'node:os';

/** Still about a tenth of a core that others are using. */
const STEPS = 10;
const LOWEST = 19;

/** Lets the threads that carry messages go before this one. Only Linux keeps a priority for each thread. */
export function runInBackground(): void {
  if (process.platform !== 'linux') return;
  try {
    setPriority(Math.min(LOWEST, getPriority() + STEPS));
  } catch {
    // A sandbox may forbid it, which costs only latency.
  }
}
