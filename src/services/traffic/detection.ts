import type { Detection } from './records.js';

/** The key of the services that follow one vehicle. */
export function requireDetection({ vehicle, cell }: Detection): string {
  if (vehicle === undefined || typeof cell !== 'string') {
    throw new Error('the record has no vehicle and cell; this service reads what vehicle-detection emits');
  }
  return vehicle;
}
