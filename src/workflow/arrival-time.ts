import { profileFacts } from './schema/profiles.js';
import type { SourceSpec } from './spec.js';

/** Whether the source's records have no timestamp of their own, so that their event time is their arrival. */
export function usesArrivalTime({ profile, time, fields }: SourceSpec): boolean {
  if (profile !== undefined) return profileFacts(profile)?.inParts === true;
  return time === undefined && fields?.time === undefined;
}
