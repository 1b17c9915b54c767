import type { ComponentChildren, VNode } from 'preact';
import type { WorkflowStatus } from '../src/runtime/public/handles.js';
import { counted, duration } from './format.js';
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
  const [tone, state] = offline ? ['bad', 'disconnected'] : stateOf(live?.status);
  return (
    <header class="top">
      <Brand />
      {children}
      {live && live.workflows.length > 1 ? (
        <nav aria-label="Workflows">
          {live.workflows.map(({ name, state }) => (
            <button key={name} type="button" aria-pressed={name === live.status.name} onClick={() => onWorkflow(name)}>
              {state === 'running' ? name : `${name} (${state})`}
            </button>
          ))}
        </nav>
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
  );
}

function stateOf(status?: WorkflowStatus): [tone: string, text: string] {
  if (!status) return ['', 'connecting'];
  if (status.state === 'running') return status.ready ? ['good', 'running'] : ['warn', 'waiting for its sources'];
  return [status.state === 'failed' ? 'bad' : 'warn', status.state];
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
