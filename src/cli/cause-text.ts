/** Why records failed, and whether a run over files came to nothing. Errors hold whatever a device sent. */
import { formatPlace } from '../base/errors.js';
import type { BarrenNode, Cause, WorkflowStatus } from '../runtime/public/handles.js';
import { printable } from '../telemetry/printable.js';
import { counted } from './output.js';

const SHOWN_OF_A_NODE = 5;

const BARREN: Record<BarrenNode['why'], (node: string) => string> = {
  failed: (node) => `no record got past ${node} without failing.`,
  skipped: (node) => `${node} skipped all that it read. Check its "profile", "topic" and "format".`,
  empty: (node) => `${node} found no record. Check that its file is not empty, and its "format".`,
};

export function causeLines({ sources, services, sinks }: WorkflowStatus, leftOut?: string): string[] {
  const lines = [...sources, ...services, ...sinks].flatMap(({ name, causes = [] }) => {
    const shown = causes.filter(({ reason }) => reason !== leftOut);
    const rest = shown.splice(SHOWN_OF_A_NODE).reduce((sum, { count }) => sum + count, 0);
    return [
      ...shown.flatMap((cause) => oneCause(name, cause)),
      ...(rest > 0 ? [`  ${name}: at least ${counted(rest, 'record')} with other causes`] : []),
    ];
  });
  return lines.length > 0 ? ['', 'First causes of dead letters:', ...lines.map(printable)] : [];
}

function oneCause(node: string, { reason, error, place, count }: Cause): string[] {
  const where = place ? `, ${count > 1 ? 'the first ' : ''}at ${formatPlace(place)}` : '';
  return [`  ${node}: ${counted(count, 'record')} (${reason})${where}`, `    ${error}`];
}

/** `target` has the flags with which `dead-letters` finds this workflow. */
export function letterAdvice({ deadLetters, retriedLetters = 0, verdict }: WorkflowStatus, target: string[]): string[] {
  if (deadLetters === retriedLetters) return [];
  const command = (...words: string[]): string => `\`${['contraflow dead-letters', ...words, ...target].join(' ')}\``;
  // In a fresh run, no record comes after its window has closed.
  const afresh = verdict ? 'run again with a new --data-dir, or ' : '';
  return [
    '',
    `${command()} lists the dead letters.`,
    `Once the cause is mended, ${afresh}hand them to the next run with ${command('retry --all')}.`,
  ];
}

export function verdictLines({ verdict }: WorkflowStatus): string[] {
  if (!verdict) return [];
  const { barren, nothingNew } = verdict;
  const failedSomewhere = barren.some(({ why }) => why === 'failed');
  const lines = [
    ...(nothingNew ? ['Nothing new was read. To process the same files again, give a new --data-dir.'] : []),
    ...barren.map(({ node, why }) => {
      const isError = why === 'failed' || (verdict.failed && !failedSomewhere);
      return `${isError ? 'error' : 'warning'}: ${BARREN[why](node)}`;
    }),
  ];
  return lines.length > 0 ? ['', ...lines.map(printable)] : [];
}
