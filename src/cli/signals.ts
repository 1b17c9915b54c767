/** What tells a command to stop: a signal or, for a node that the `process` provider started, its parent's end. */

import { once } from 'node:events';
import { constants } from 'node:os';
import { printNote } from './output.js';

// npm passes on a Ctrl-C that the terminal has already delivered, so one key press can arrive twice.
const ECHO_MS = 100;

/** Aborts at the first SIGINT or SIGTERM. A second one ends the process at once. */
export function stopSignal(
  exitNote = 'Stopped without draining. The next start resumes from the journal.',
): AbortSignal {
  const controller = new AbortController();
  let firstAt = 0;
  for (const name of ['SIGINT', 'SIGTERM'] as const) {
    process.on(name, () => {
      if (!controller.signal.aborted) {
        firstAt = performance.now();
        controller.abort();
      } else if (performance.now() - firstAt > ECHO_MS) {
        printNote(exitNote);
        process.exit(128 + constants.signals[name]);
      }
    });
  }
  return controller.signal;
}

export async function whenAborted(signal: AbortSignal): Promise<void> {
  if (!signal.aborted) await once(signal, 'abort');
}

/** An orphan that cannot drain, as when Kafka is away, still ends. */
const DRAIN_MS = 45_000;

/** Aborts when the parent closes the channel or dies. */
export function parentSignal(): AbortSignal {
  const controller = new AbortController();
  const abort = (): void => {
    controller.abort();
    setTimeout(() => process.exit(1), DRAIN_MS).unref();
  };
  if (!process.send) return controller.signal;
  if (process.connected) process.once('disconnect', abort);
  else abort();
  process.channel?.unref();
  return controller.signal;
}

export function tellParentJoined(): void {
  if (process.connected) process.send?.('joined', undefined, undefined, () => {});
}
