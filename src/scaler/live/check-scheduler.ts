import type { SchedulerCheck } from '../../runtime/public/scaling.js';
import { openScheduler } from './load-scheduler.js';

export const checkScheduler: SchedulerCheck = async (choice, preview) => {
  const { reach, close } = await openScheduler(choice.scheduler, { ...choice, sealed: preview });
  await close();
  return reach
    ? [{ message: `the scheduler was not loaded in full, because it ${reach.what}`, place: reach.place }]
    : [];
};
