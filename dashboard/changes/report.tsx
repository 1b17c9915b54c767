import type { VNode } from 'preact';
import type { TrialReport, VersionFigures } from '../../src/runtime/public/handles.js';
import { amount, counted, duration, versionText } from '../format.js';
import { Json, Problems, Table } from '../parts.js';
import { inPageWords } from '../wording.js';
import type { Answer } from './apply.js';

export function Report({ report }: { report: TrialReport }): VNode {
  const { records, missed, old, differing, differences, notTried } = report;
  const row = (label: string, { version, outputs, errors, microsecondsPerRecord }: VersionFigures): string[] => [
    `${label} ${versionText(version)}`,
    amount(outputs),
    amount(errors),
    `${amount(microsecondsPerRecord)} µs`,
  ];
  if (notTried?.side === 'new') return <p>It was not tried, because {notTried.reason}.</p>;
  const alone = notTried && ` The running version was not tried, because ${notTried.reason}.`;
  if (records === 0) return <p class="muted">No records came to try it on.{alone}</p>;
  return (
    <div class="stack">
      <p>
        Tried on {counted(records, 'record')}
        {missed > 0 && `, with no time for ${amount(missed)} more`}.
        {old && ` Output differed for ${amount(differing)}.`}
        {alone}
      </p>
      <Table
        head={['Version', 'Outputs', 'Errors', 'Each record']}
        rows={[...(old ? [row('running', old)] : []), row('new', report.new)]}
      />
      <Problems
        problems={report.new.problems.map((each) => ({ ...each, message: `${each.message} (×${each.count})` }))}
      />
      {differences.length > 0 && (
        <details>
          <summary>Examples of differences</summary>
          <Json value={differences} />
        </details>
      )}
    </div>
  );
}

export function Outcome({ result }: { result: Answer }): VNode {
  const { applied, revision, pausedMs, summary, effects, trials, warnings, inferred } = result;
  const preview = summary.length > 0 ? 'Preview: nothing has changed yet' : 'This would change nothing';
  return (
    <div class={applied ? 'outcome stack applied' : 'outcome stack'} role="status">
      <h3>
        {applied
          ? `Live as revision ${revision}${inferred ? '' : `, after a pause of ${duration(pausedMs)}`}`
          : preview}
      </h3>
      {inferred && <p>The connection was lost, but the change was made.</p>}
      <ul>
        {[...summary, ...effects].map((line) => (
          <li key={line}>{inPageWords(line).replaceAll(' -> ', ' → ')}</li>
        ))}
      </ul>
      <Problems mild problems={warnings} />
      {!applied &&
        trials.map((report) => (
          <details key={report.service} open={report.new.problems.length > 0 || report.notTried !== undefined}>
            <summary>Its trial on recent records</summary>
            <Report report={report} />
          </details>
        ))}
    </div>
  );
}
