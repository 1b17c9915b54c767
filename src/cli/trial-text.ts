/** The report of a trial or a shadow, for people. */
import { formatProblem } from '../base/errors.js';
import type { TrialReport, VersionFigures } from '../runtime/public/changes.js';
import { counted, grouped, shortened, table } from './output.js';

const VALUE_LENGTH = 300;

type Kind = 'Trial' | 'Shadow';

export function trialLine(report: TrialReport, kind: Kind): string {
  const { service, records, missed, old, new: next, differing, notTried } = report;
  if (notTried?.side === 'new') return `${kind} of ${service}: not tried, because ${notTried.reason}.`;
  const alone = notTried ? ` The running version was not tried, because ${notTried.reason}.` : '';
  if (records === 0) return `${kind} of ${service}: there was no input to try it on.${alone}`;
  const facts = [counted(records, 'record')];
  if (missed > 0) facts.push(`${grouped(missed)} more left out`);
  if (old) facts.push(`${grouped(differing)} with different output`);
  facts.push(counted(next.errors, 'error'));
  return `${kind} of ${service}: ${facts.join(', ')}.${alone}`;
}

export function trialLines(report: TrialReport, kind: Kind): string[] {
  if (report.records === 0) return [trialLine(report, kind)];
  const versions: [string, VersionFigures][] = [['new', report.new]];
  if (report.old) versions.unshift(['old', report.old]);
  const rows = versions.map(([which, { version, outputs, errors, microsecondsPerRecord }]) => [
    `${which} v${version}`,
    outputs,
    errors,
    `${microsecondsPerRecord.toFixed(1)} µs`,
  ]);
  return [
    trialLine(report, kind),
    ...table(['VERSION', 'OUTPUTS', 'ERRORS', 'COST/RECORD'], rows),
    ...versions.flatMap(([which, figures]) => errorLines(which, figures)),
    ...differenceLines(report),
  ];
}

function errorLines(which: string, { problems }: VersionFigures): string[] {
  if (problems.length === 0) return [];
  const lines = problems.map((problem) => `  ${grouped(problem.count)} × ${shortened(formatProblem(problem), 500)}`);
  return ['', `Errors of the ${which} version:`, ...lines];
}

function differenceLines({ differences, differing }: TrialReport): string[] {
  if (differences.length === 0) return [];
  const shown = (value: unknown): string => shortened(JSON.stringify(value), VALUE_LENGTH);
  const outputs = (values: unknown[]): string => values.map(shown).join(' ') || '(nothing)';
  return [
    '',
    `Differences (${differences.length} of ${grouped(differing)}):`,
    ...differences.flatMap((difference) => [
      `  in   ${difference.input === undefined ? '(a timer)' : shown(difference.input)}`,
      `    old  ${outputs(difference.old)}`,
      `    new  ${outputs(difference.new)}`,
    ]),
  ];
}
