/** A service's queue and the resources that serve it. Time is in seconds, and moves on a second at a time. */
import type { Resource, ServiceModel } from '../contract.js';

/** Units that travel together: one task, or a second's flow. */
export interface Parcel {
  units: number;
  unitMB: number;
  site: string;
  /** When the oldest of them left its source. */
  born: number;
  /** When they can be taken. */
  at: number;
}

export interface Worker extends Resource {
  unitsPerSecond: number;
  centsPerSecond: number;
  readyAt: number;
  /** Set once it is released but still serves, while its replacement boots. */
  leavesAt?: number;
}

export interface Station {
  /** Units that wait, travel or are being worked on. */
  readonly backlog: number;
  /** When the oldest of those left its source; Infinity with none. */
  readonly oldest: number;
  receive(parcel: Parcel, workers: Worker[]): void;
  /** Works through the second that starts at `second`, and answers the input that it finished, where it did so. */
  serve(second: number, service: ServiceModel, workers: Worker[]): Parcel[];
}

/** Keeps a queue in order of arrival. Most parcels belong at its end. */
export function enqueue(queue: Parcel[], parcel: Parcel): void {
  let index = queue.length;
  while (index > 0 && queue[index - 1].at > parcel.at) index--;
  if (index === queue.length) queue.push(parcel);
  else queue.splice(index, 0, parcel);
}

export function oldestOf(parcels: Parcel[]): number {
  return parcels.reduce((oldest, { born }) => Math.min(oldest, born), Infinity);
}
