import { mapAsync } from 'contraflow';

/** Passes values through, finishing them in a scrambled order. */
export function jitter<T>(check: (value: T) => T = (value) => value) {
  return mapAsync(
    async (value: T) => {
      for (let turns = Math.floor(Math.random() * 3); turns > 0; turns--) await new Promise(setImmediate);
      return check(value);
    },
    { concurrency: 8 },
  );
}
