/** A profile reads the payloads of a known feed as fixes. This is what all profiles share. */

import type { VehicleFix } from '../../operators/geo.js';
import type { JournalledMessage } from '../../storage/entries.js';
import type { SourceSpec } from '../../workflow/spec.js';
import type { TopicFields } from '../../workflow/topics.js';

/** A fix, a part of one for the assembler, or the reason why a sound message is no position. */
export type Reading = VehicleFix | { skip: string };

/** Reads one parsed payload of a known feed, and throws on a bad one. */
export type Profile = (payload: unknown, message: JournalledMessage, topicFields?: TopicFields) => Reading | Reading[];

export type ProfileFactory = (spec: SourceSpec) => Profile;

export const NOT_A_POSITION = { skip: 'not a position' };
export const NO_GPS_FIX = { skip: 'no GPS fix' };

export function wrongTopic(profile: string, form: string, topic: string): Error {
  const found = topic === '' ? 'this message has no topic' : `the topic is "${topic}"`;
  return new Error(`The ${profile} profile reads the vehicle from a topic ${form}, but ${found}`);
}

/** Trackers that have never seen a satellite report 0°, 0°. */
export function isNullIsland({ lat, lon }: Pick<VehicleFix, 'lat' | 'lon'>): boolean {
  return lat === 0 && lon === 0;
}

/** With no satellites, position and speed are stale or made up. The ignition still holds, as in a garage. */
export function withoutGps(fix: VehicleFix): Reading {
  const { lat: _lat, lon: _lon, accuracy: _accuracy, speed: _speed, heading: _heading, ...rest } = fix;
  return rest.ignition === undefined ? NO_GPS_FIX : rest;
}

/** A fix with what its profile knows about a possible repeat. No service sees `sent`. */
export interface SentFix extends VehicleFix {
  sent?: {
    /** When the device sent it, which for a heartbeat is later than the position's time. */
    at?: number;
    /** The position has no time of its own, so a new time does not make it new. */
    undated?: true;
  };
}
