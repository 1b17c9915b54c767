import { ContraflowError, messageOf } from '../base/errors.js';
import { Turns } from '../base/waiting.js';

/** Unlike a file of a newer format, a damaged one is of use to no release. */
export class Damage extends ContraflowError {}

export function damaged(file: string, what: string): Damage {
  return new Damage('STORAGE_CORRUPT', {
    place: { file },
    message: `is damaged: ${what}`,
    hint: "Nothing was deleted. Move the workflow's folder aside, then run `contraflow restore` on a backup, or start empty.",
  });
}

export function checkFormat(file: string, found: number, supported: number): void {
  if (found <= supported) return;
  throw new ContraflowError('STORAGE_CORRUPT', {
    place: { file },
    message: `has format ${found}, and this release reads only up to format ${supported}`,
    hint: 'Nothing was deleted. Run the newer release that wrote it, or choose another --data-dir.',
  });
}

/** Names the file in an error from the operating system. */
export function storageFailure(file: string, cause: unknown): ContraflowError {
  if (cause instanceof ContraflowError) return cause;
  const hint = 'Check that the disk has room, and that this user may write to the data directory.';
  return new ContraflowError('STORAGE_FAILED', { place: { file }, message: messageOf(cause), hint }, { cause });
}

export function alreadyClosed(file: string): ContraflowError {
  return new ContraflowError('UNAVAILABLE', { place: { file }, message: 'is closed' });
}

/**
 * The number that this release writes into segments, checkpoints, documents, backups and Kafka's values. It reads every
 * earlier one too, which test/compatibility/ checks.
 */
export const FORMAT = 2;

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
