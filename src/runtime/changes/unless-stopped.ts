import type { ChangeHost } from './change-host.js';

/** A stop waits for the change in progress, so that must not wait for a worker that may be blocked. */
export async function unlessStopped<T>(run: ChangeHost, work: Promise<T>): Promise<T> {
  let ended = false;
  void Promise.allSettled([work]).then(() => {
    ended = true;
    run.changed.notify();
  });
  await run.until(() => ended);
  return work;
}
