import type { Shift } from '../duty.js';

const RENEW_MS = 200;

/**
 * Kafka cannot fence a write to somewhere else. So a node that stood still for long enough to be replaced gives such
 * work up as it wakes, before it has heard so. The function that is returned throws from then on.
 */
export function holdLease(shift: Pick<Shift, 'fail' | 'defer'>, limitMs: number): () => void {
  let renewedAt = performance.now();
  let lapsed: Error | undefined;
  const renew = (): void => {
    const now = performance.now();
    if (now - renewedAt > limitMs) lapsed ??= new Error('this node stood still, and another may have taken over');
    renewedAt = now;
    if (lapsed) shift.fail(lapsed);
  };
  const timer = setInterval(renew, RENEW_MS);
  shift.defer(() => clearInterval(timer));
  return () => {
    renew();
    if (lapsed) throw lapsed;
  };
}
