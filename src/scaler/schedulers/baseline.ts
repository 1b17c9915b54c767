/** BT of Barika et al.: always the strongest offer, and no thought for placement. */
import type { SchedulerFactory } from '../contract.js';
import { strongest } from './demand.js';
import { readParams } from './params.js';
import { resizing } from './resize.js';

export const baseline: SchedulerFactory = ({ params }) => {
  readParams('baseline', params, {});
  return resizing({ offer: ({ offers }) => strongest(offers) }, 'to match demand with the strongest offer');
};
