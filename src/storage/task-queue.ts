import { Turns } from '../base/waiting.js';
import { storageFailure } from './failures.js';

/** Runs the operations on one path one at a time, in call order, and names that path when one fails. */
export class TaskQueue extends Turns {
  constructor(private readonly path: string) {
    super();
  }

  override run<T>(task: () => Promise<T>): Promise<T> {
    return super.run(async () => {
      try {
        return await task();
      } catch (error) {
        throw storageFailure(this.path, error);
      }
    });
  }
}

/** Waits for all of them even if one fails, so that nothing is left open, then throws the first failure. */
export async function finishAll(tasks: Promise<unknown>[]): Promise<void> {
  for (const result of await Promise.allSettled(tasks)) if (result.status === 'rejected') throw result.reason;
}
