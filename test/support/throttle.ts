import { until } from './scratch.js';

/**
 * An `epochSize` that lets `allow`ed messages through at full speed and the rest at a trickle, so that a change lands
 * in the middle of a file however long it takes to prepare.
 */
export function throttle(perSecond: number, size: () => number) {
  let allowed = 0;
  let lastDrop = 0;
  return {
    epochSize(branch?: number) {
      if (branch) return size();
      if (allowed > 0) {
        const granted = Math.min(allowed, size());
        allowed -= granted;
        return granted;
      }
      if (performance.now() - lastDrop < 1000 / perSecond) return 0;
      lastDrop = performance.now();
      return 1;
    },
    async allow(messages: number) {
      allowed = messages;
      await until(() => allowed === 0);
    },
    open() {
      allowed = Infinity;
    },
  };
}
