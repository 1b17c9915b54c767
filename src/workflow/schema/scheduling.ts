/** A workflow's `scheduling` block. */
import * as z from 'zod';
import { isRecord } from '../field-reader.js';
import { BUILT_IN_SCHEDULERS, DEFAULT_SCHEDULING, isSchedulerModule, SITE_POLICIES } from '../scheduling.js';
import type { ObjectiveSpec, SchedulingSpec, SiteSpec } from '../spec.js';
import { suggestOrList } from '../suggest.js';
import { number, positive } from './numbers.js';
import { duration, integer, mapping, named, oneOf, positiveDuration, type Schema, scalar } from './values.js';

const price = (unit: string): Schema<number> => number(`a number of cents ${unit}, such as 0.002`);

const scheduler = scalar('the name of a built-in scheduler, or the path of a module', (value, refuse) => {
  if (isSchedulerModule(value)) return value;
  const name = BUILT_IN_SCHEDULERS.find((known) => known === value.toLowerCase());
  const hint = `${suggestOrList(value, BUILT_IN_SCHEDULERS)} Your own is named by its path, such as ./scheduler.ts.`;
  return name ?? refuse(`cannot be "${value}"`, hint);
});

const lag = positiveDuration('2s');

export const objective = mapping(
  { lag: lag.optional(), throughput: positive('a number of records a second').optional() },
  (given, refuse) => {
    const hint = 'Give it one, such as { lag: 2s } or { throughput: 500 }.';
    if (given.lag && given.throughput) refuse('has both "lag" and "throughput"', hint);
    if (Object.keys(given).length === 0) refuse('has neither "lag" nor "throughput"', hint);
  },
) as Schema<ObjectiveSpec>;

const siteSettings = mapping({
  slots: integer(1, 100_000).optional(),
  price: price('a second').default(0),
  boot: duration('1h').default(0),
  egress: price('a megabyte').default(0),
});

/** A name alone is a free site with no limit. */
const site: Schema<SiteSpec> = z.preprocess((input) => input || {}, siteSettings);

export const scheduling: Schema<SchedulingSpec> = mapping(
  {
    scheduler: scheduler.default(DEFAULT_SCHEDULING.scheduler),
    params: named(z.unknown(), 'a map of names and values').default(() => ({})),
    objective: objective.optional(),
    priority: positive('a weight, such as 1 or 3,').default(DEFAULT_SCHEDULING.priority),
    policy: oneOf(SITE_POLICIES).default(DEFAULT_SCHEDULING.policy),
    budget: positive('a number of cents a second').optional(),
    sites: named(site, 'a map with a name for each site, and its keys below that name').default(() => ({})),
  },
  ({ sites }, refuse) => {
    for (const name of isRecord(sites) ? Object.keys(sites) : []) {
      // A name of digits alone would jump to the front, and so become home.
      if (/^\p{L}[\p{L}\p{M}\p{N}_-]*$/u.test(name)) continue;
      refuse('is not a name for a site', 'Start with a letter, then use letters, digits, "-" and "_".', [
        'sites',
        name,
      ]);
    }
  },
);
