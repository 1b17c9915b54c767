import type { SchedulerFactory } from '../contract.js';
import { adaptive } from './adaptive/index.js';
import { baseline } from './baseline.js';
import { fairShare } from './fair-share.js';
import { genetic } from './genetic.js';
import { threshold } from './threshold.js';

const BUILT_IN: Record<string, SchedulerFactory> = {
  baseline,
  'fair-share': fairShare,
  genetic,
  threshold,
  adaptive,
};

export const SCHEDULER_NAMES: string[] = Object.keys(BUILT_IN);

export function builtInScheduler(name: string): SchedulerFactory | undefined {
  return Object.hasOwn(BUILT_IN, name) ? BUILT_IN[name] : undefined;
}
