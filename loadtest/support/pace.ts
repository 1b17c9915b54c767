import { setTimeout as sleep } from 'node:timers/promises';

/** Calls `send` at `rate` a second until `done`, whether or not the receiver keeps up. Returns how often. */
export async function pace(rate: number, send: () => void, done: (sent: number) => boolean): Promise<number> {
  const started = performance.now();
  let sent = 0;
  while (!done(sent)) {
    if (sent >= (rate * (performance.now() - started)) / 1000) await sleep(2);
    else {
      send();
      sent++;
    }
  }
  return sent;
}
