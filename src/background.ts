import { getPriority, setPriority } from 'node:os';

/** It keeps a third of a contested core. With less, a trial's deadlines and figures would mislead on a busy machine. */
const STEPS = 3;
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
