/**
 * How storage fails: a damaged file, a file of a newer format, or an error of the operating system. Each names its
 * file.
 */

import { ContraflowError, messageOf } from '../base/errors.js';
import { Mutex } from '../base/waiting.js';

/**
 * The number that this release writes into segments, checkpoints, documents, backups and Kafka's values. It reads every
 * earlier one too, which test/compatibility/ checks.
 */
export const FORMAT = 2;

/** Unlike a file of a newer format, a damaged one is of use to no release. */
export class Damage extends ContraflowError {}

export function damaged(file: string, what: string): Damage {
  return new Damage('STORAGE_CORRUPT', {
    place: { file },
    message: `is damaged: ${what}`,
    hint: "Nothing was deleted. Move the workflow's folder aside, then run `contraflow restore` on a backup, or start empty.",
  });
}

export function checkFormat(file: string, found: number): void {
  if (found <= FORMAT) return;
  throw new ContraflowError('STORAGE_CORRUPT', {
    place: { file },
    message: `has format ${found}, and this release reads only up to format ${FORMAT}`,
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

/** Runs the operations on one path one at a time, in call order, and names that path when one fails. */
export class FileMutex extends Mutex {
  constructor(private readonly path: string) {
    super();
  }

  override run<T>(work: () => Promise<T>): Promise<T> {
    return super.run(async () => {
      try {
        return await work();
      } catch (error) {
        throw storageFailure(this.path, error);
      }
    });
  }
}
