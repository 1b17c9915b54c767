import type { SchedulerCheck } from '../../runtime/scaling.js';
import { openScheduler } from './load-scheduler.js';

export const checkScheduler: SchedulerCheck = async (choice) => {
  await (await openScheduler(choice.scheduler, choice)).close();
};
