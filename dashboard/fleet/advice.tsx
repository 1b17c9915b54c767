import type { VNode } from 'preact';

const ADVICE = {
  positions: ['To see every vehicle at once, and keep its track and sensors,', 'fixes', 'cleaning'],
  alerts: ['To list alerts, and keep those that come while this page is closed,', 'alerts', 'speeding'],
  trips: ['To list trips,', 'trips', 'trips'],
};

/** Only a field named `time` is found without being mapped, and the services do not go by it. */
export function TimeAdvice({ sources }: { sources: string[] }): VNode | null {
  if (sources.length === 0) return null;
  return (
    <p class="untimed">
      Set <code>time</code> on {sources.length > 1 ? 'the sources' : 'the source'} <b>{sources.join(', ')}</b> to the
      field that says when each record was made. Until then, services go by arrival, and so does this page for records
      with no readable <code>time</code>.
    </p>
  );
}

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
