/** A node that the `process` provider started has a channel to its parent. */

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
