import { storageFailure } from './failures.js';

/** Runs the operations on one path one at a time, in call order, and names that path when one fails. */
export class TaskQueue {
  private last: Promise<unknown> = Promise.resolve();

  constructor(private readonly path: string) {}

  run<T>(task: () => Promise<T>): Promise<T> {
    const result = this.last.then(task).catch((error: unknown) => {
      throw storageFailure(this.path, error);
    });
    const forget = (): void => {};
    this.last = result.then(forget, forget);
    return result;
  }

  async idle(): Promise<void> {
    await this.last;
  }
}

/** Waits for all of them even if one fails, so that nothing is left open, then throws the first failure. */
export async function finishAll(tasks: Promise<unknown>[]): Promise<void> {
  for (const result of await Promise.allSettled(tasks)) if (result.status === 'rejected') throw result.reason;
}
