/** What a workflow must know of each feed that a source can name as its `profile`. */

import type { SourceSpec } from './spec.js';

export interface ProfileFacts {
  /** Where the feed is usually published. */
  topic: string[];
  /** It sends one field a topic, as text with no timestamp, so its fixes must be assembled. */
  inParts?: boolean;
  /** It sends a position again, and this is the reason that such a message is skipped for. */
  repeats?: string;
  /** Left out: JSON. */
  format?: 'text' | 'protobuf';
}

/** The feeds that a source can name as its `profile`. */
export const PROFILES = {
  hfp: { topic: ['/hfp/#'] },
  owntracks: { topic: ['owntracks/+/+'] },
  traccar: { topic: ['positions'], repeats: 'heartbeat' },
  teltonika: { topic: ['+/data'] },
  flespi: { topic: ['flespi/message/gw/devices/+'] },
  teslamate: { topic: ['teslamate/cars/+/+'], inParts: true, format: 'text' },
  ovms: { topic: ['ovms/+/+/metric/v/p/+', 'ovms/+/+/metric/v/e/on'], inParts: true, format: 'text' },
  'gtfs-rt': { topic: ['/gtfsrt/vp/#'], format: 'protobuf', repeats: 'unchanged' },
} satisfies Record<string, ProfileFacts>;

export function profileFacts(profile: unknown): ProfileFacts | undefined {
  const name = String(profile).toLowerCase();
  return Object.hasOwn(PROFILES, name) ? PROFILES[name as keyof typeof PROFILES] : undefined;
}

/** Whether its fixes depend on what each vehicle sent before. */
export function isAssembled(profile: unknown): boolean {
  const facts = profileFacts(profile);
  return facts?.inParts === true || facts?.repeats !== undefined;
}

/** Whether the source's records have no timestamp of their own, so that their event time is their arrival. */
export function usesArrivalTime({ profile, time, fields }: SourceSpec): boolean {
  if (profile !== undefined) return profileFacts(profile)?.inParts === true;
  return time === undefined && fields?.time === undefined;
}
