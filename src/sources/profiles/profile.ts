import type { VehicleFix } from '../../operators/vehicle-fix.js';
import type { JournalledMessage } from '../../storage/entries.js';
import type { SourceSpec } from '../../workflow/spec.js';

/** Reads one parsed payload of a known feed. It skips a sound message that is no position, and throws on a bad one. */
export type Profile = (payload: unknown, message: JournalledMessage) => VehicleFix | { skip: string };

export type ProfileFactory = (spec: SourceSpec) => Profile;
