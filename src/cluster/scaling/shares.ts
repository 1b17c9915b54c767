/** The rule: Kafka gives each node of a zone as many tasks as any other, so the weakest with the most sets the pace. */
import { ANYWHERE } from '../stages.js';

/** A node that runs, or one that could. */
export interface Machine {
  name: string;
  site: string;
  slots: number;
  maxWorkers: number;
  /** Cents a second. */
  price: number;
  pinnedOnly?: boolean;
}

/** What limits a service on one node: its threads, its slots, or the slots of each task. */
export type Work = 'computes' | 'waits' | 'waits by key';

export function serves({ site, pinnedOnly }: Pick<Machine, 'site' | 'pinnedOnly'>, zone: string): boolean {
  return zone === ANYWHERE ? !pinnedOnly : site === zone;
}

/** How many replicas those machines are worth to a service of that zone. */
export function worthOf(machines: Machine[], zone: string, work: Work, partitions: number): number {
  const hosts = machines.filter((machine) => serves(machine, zone));
  if (hosts.length === 0) return 0;
  const tasks = Math.ceil(partitions / hosts.length);
  const perTask = ({ slots, maxWorkers }: Machine): number => {
    if (work === 'computes') return 1 / Math.ceil(tasks / Math.min(slots, maxWorkers));
    return work === 'waits' ? slots / tasks : Math.max(1, Math.floor(slots / tasks));
  };
  // Rounded, so that six thirds are two.
  return Number((partitions * Math.min(...hosts.map(perTask))).toFixed(6));
}

export const total = <T>(items: T[], amount: (item: T) => number): number =>
  items.reduce((sum, item) => sum + amount(item), 0);
