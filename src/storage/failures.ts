import { ContraflowError, messageOf } from '../base/errors.js';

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
