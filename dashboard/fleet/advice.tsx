import type { VNode } from 'preact';

const ADVICE = {
  positions: ['To see every vehicle at once, and keep its track and sensors,', 'fixes', 'cleaning'],
  alerts: ['To list alerts, and keep those that come while this page is closed,', 'alerts', 'speeding'],
  trips: ['To list trips,', 'trips', 'trips'],
};

/** What to add to a workflow that has no view of this kind. */
export function Advice({ show }: { show: keyof typeof ADVICE }): VNode {
  const [aim, records, example] = ADVICE[show];
  return (
    <div class="advice">
      <p>
        {aim} add a view to the workflow's sinks, and name in <code>from</code> what gives the {records}:
      </p>
      <pre>{`${show}-view:\n  type: view\n  from: [${example}]\n  key: vehicle\n  show: ${show}`}</pre>
    </div>
  );
}
