/** The `scheduling` block, and the providers that start nodes at its sites. */

import * as z from 'zod';
import { isRecord } from '../field-reader.js';
import { BUILT_IN_SCHEDULERS, DEFAULT_SCHEDULING, isSchedulerModule, SITE_POLICIES } from '../scheduling.js';
import type { ObjectiveSpec, ProviderSpec, SchedulingSpec, SiteSpec } from '../spec.js';
import { suggestOrList } from '../suggest.js';
import {
  byType,
  duration,
  integer,
  mapping,
  named,
  number,
  oneOf,
  positive,
  positiveDuration,
  type Schema,
  scalar,
  text,
} from './values.js';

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

const timeout = positiveDuration('2m', '1h');

const shared = { slots: integer(1, 100_000).default(16), timeout: timeout.prefault('2m') };

const objectName = scalar('a Kubernetes name, of small letters, digits, "-" and "."', (value) =>
  /^[a-z\d]([a-z\d.-]{0,251}[a-z\d])?$/.test(value) ? value : undefined,
).optional();

const provider = byType<ProviderSpec>({
  process: mapping({ type: oneOf(['process']), ...shared, workers: integer(1, 256).default(1) }),
  command: mapping({
    type: oneOf(['command']),
    ...shared,
    start: text('a shell command that starts a node'),
    stop: text('a shell command that stops a node'),
  }),
  kubernetes: mapping(
    {
      type: oneOf(['kubernetes']),
      ...shared,
      namespace: objectName,
      statefulSet: objectName,
      deployment: objectName,
      kubeconfig: text('the path of a kubeconfig file').optional(),
      context: text('the name of a kubeconfig context').optional(),
    },
    ({ statefulSet, deployment }, refuse) => {
      const hint = 'Name the one whose pods are the nodes.';
      if (statefulSet && deployment) refuse('has both "statefulSet" and "deployment"', hint);
      if (!statefulSet && !deployment) refuse('has neither "statefulSet" nor "deployment"', hint);
    },
  ),
});

export const providers: Schema<Record<string, ProviderSpec>> = named(
  provider,
  'a map with the name of a site, and its provider below that name',
);
