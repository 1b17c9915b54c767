/** DFST of Barika et al.: every service gets the same upper-middle type of its site. */

import { fraction } from '../../workflow/schema/values.js';
import type { Offer, SchedulerFactory } from '../contract.js';
import { strongest } from './demand.js';
import type { Purchase } from './draft.js';
import { readParams } from './params.js';
import { resizing } from './resize.js';

export const fairShare: SchedulerFactory = ({ params }) => {
  const { rank } = readParams('fair-share', params, { rank: fraction.default(0.75) });
  const offer = ({ site, offers }: Purchase): Offer => {
    const strengths = site.offers.map(({ mips }) => mips).sort((a, b) => a - b);
    const wanted = strengths[Math.round(rank * (strengths.length - 1))];
    return offers.find(({ mips }) => mips >= wanted) ?? strongest(offers);
  };
  return resizing({ offer }, 'to match demand with one type of offer');
};
