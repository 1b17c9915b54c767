import type { ComponentChildren, VNode } from 'preact';
import type { WorkflowStatus } from '../src/runtime/public/handles.js';
import { counted, duration } from './format.js';
import { FaultBanners, faultText, healthOf } from './health.js';
import type { Live } from './live.js';
import { Brand } from './parts.js';
import type { Theme } from './theme.js';

interface Props {
  live?: Live;
  offline: boolean;
  theme: Theme;
  children?: ComponentChildren;
  onTheme(): void;
  onWorkflow(name: string): void;
  onSignOut(): void;
}

export function Header({ live, offline, theme, children, onTheme, onWorkflow, onSignOut }: Props): VNode {
  const { tone, text: state } = stateOf(live, offline);
  return (
    <>
      <header class="top">
        <Brand />
        {children}
        {live && live.workflows.length > 1 ? (
          <Switcher {...{ live, onWorkflow }} />
        ) : (
          <strong>{live?.status.name}</strong>
        )}
        <span class={`pill ${tone}`} role="status">
          {state}
        </span>
        <span class="muted facts">{live && factsOf(live.status).join(' · ')}</span>
        {live?.settings.role === 'read' && <span class="pill">read-only</span>}
        <button type="button" class="quiet" onClick={onTheme}>
          {theme === 'dark' ? 'Light' : 'Dark'} theme
        </button>
        <button type="button" class="quiet" onClick={onSignOut}>
          Sign out
        </button>
      </header>
      {live && <FaultBanners live={live} />}
    </>
  );
}

/** A failure ends the runtime, and says more than that it has gone. */
function stateOf(live: Live | undefined, offline: boolean): { tone: string; text: string } {
  if (offline && live?.status.state !== 'failed') return { tone: 'bad', text: 'disconnected' };
  return live ? healthOf(live.status) : { tone: '', text: 'connecting' };
}

function Switcher({ live, onWorkflow }: { live: Live } & Pick<Props, 'onWorkflow'>): VNode {
  return (
    <nav class="switcher" aria-label="Workflows">
      {live.workflows.map((workflow) => {
        const { name, faults = [] } = workflow;
        const [{ tone, text }, isShown] = [healthOf(workflow), name === live.status.name];
        const causes = faults.map((fault) => faultText(fault, name)).join('\n');
        return (
          <button
            key={name}
            type="button"
            aria-pressed={isShown}
            title={causes || text}
            onClick={() => onWorkflow(name)}
          >
            <span class={`dot ${tone}`} />
            {name}
            {tone !== 'good' && !isShown && <span class={`ailing ${tone}`}> · {text}</span>}
          </button>
        );
      })}
    </nav>
  );
}

function factsOf({ revision, workers, nodes, scheduling }: WorkflowStatus): string[] {
  const { scheduler, objective, centsPerSecond } = scheduling;
  const facts = [`revision ${revision}`, counted(workers, 'worker'), `${scheduler} scheduler`];
  if (nodes) facts.push(counted(nodes.length, 'machine'));
  if (objective) {
    const { lag, throughput } = objective.target;
    const aim = lag === undefined ? `${throughput} records a second` : `lag within ${duration(lag)}`;
    facts.push(`${aim}: ${objective.met ? 'met' : 'missed'}`);
  }
  if (centsPerSecond !== undefined) facts.push(`${Number(centsPerSecond.toPrecision(3))} cents a second`);
  return facts;
}
