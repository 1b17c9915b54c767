/** The `providers` of a workflow's `cluster` block. */
import type { ProviderSpec } from '../provider-spec.js';
import { byType, integer, mapping, named, oneOf, positiveDuration, type Schema, scalar, text } from './values.js';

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
