const STOP_PATIENCE_MS = 5000;

/** Waits for `work`, but not for ever: a full journal must not keep a source from stopping. */
export async function briefly(work: Promise<unknown>): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  await Promise.race([work, new Promise((resolve) => (timer = setTimeout(resolve, STOP_PATIENCE_MS)))]);
  clearTimeout(timer);
}
