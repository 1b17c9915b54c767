/** A workflow's faults in words, for the header, the switcher and the graph. */
import type { VNode } from 'preact';
import type { Overview } from '../src/api/routes/dashboard.js';
import type { Fault } from '../src/runtime/public/handles.js';
import type { Live } from './live.js';
import { inPageWords } from './wording.js';

type Workflow = Overview['workflows'][number];

/** More would push the page itself off a phone. */
const BANNERS_SHOWN = 3;

export const toneOfFault = ({ severity }: Fault): string => (severity === 'error' ? 'bad' : 'warn');

export function faultText({ node, summary, cause }: Fault, workflow: string): string {
  return `${node ?? workflow} ${summary}: ${inPageWords(cause)}`;
}

/** The worst fault stands for the rest. */
export function healthOf({ state, ready, faults = [] }: Workflow): { tone: string; text: string } {
  const [worst] = faults;
  if (state === 'failed') return { tone: 'bad', text: 'failed' };
  if (worst) {
    const more = faults.length > 1 ? `, and ${faults.length - 1} more` : '';
    return { tone: toneOfFault(worst), text: `${worst.node ?? 'the workflow'} ${worst.summary}${more}` };
  }
  if (state !== 'running') return { tone: 'warn', text: state };
  return ready ? { tone: 'good', text: 'running' } : { tone: 'warn', text: 'waiting for its sources' };
}

/** The causes of this workflow's faults, and then those of the others. */
export function FaultBanners({ live: { status, workflows } }: { live: Live }): VNode {
  const bannersOf = ({ name, faults = [] }: Workflow): VNode[] =>
    faults.map((fault, index) => (
      <p key={`${name} ${index}`} class={`banner ${toneOfFault(fault)}`}>
        <strong>
          {name !== status.name && fault.node !== undefined && `In ${name}, `}
          {fault.node ?? name} {fault.summary}:
        </strong>{' '}
        {inPageWords(fault.cause)}
      </p>
    ));
  const banners = [
    ...bannersOf(status),
    ...(status.gaps ?? []).map((gap) => (
      <p key={gap} class="banner warn">
        <strong>Lost:</strong> {gap}
      </p>
    )),
    ...workflows.filter(({ name }) => name !== status.name).flatMap(bannersOf),
  ];
  const rest = banners.splice(BANNERS_SHOWN);
  return (
    <section class="faults" aria-label="Faults">
      {banners}
      {rest.length > 0 && (
        <details>
          <summary class="banner">{rest.length} more</summary>
          {rest}
        </details>
      )}
    </section>
  );
}
