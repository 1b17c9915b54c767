import type { VNode } from 'preact';
import type { Api } from '../api.js';
import type { Change } from '../changes/requests.js';
import { amount } from '../format.js';
import { type Live, lettersLeft } from '../live.js';
import { DeadLetters } from './dead-letters.js';
import { Details } from './details.js';
import { History } from './history.js';
import { Machines } from './machines.js';
import { Shadow } from './shadow.js';
import { StateLookup } from './state.js';
import { Tap } from './tap.js';

export interface PanelProps {
  api: Api;
  live: Live;
  selected?: string;
  /** Left out for a token that only reads. */
  onChange?(change: Change): void;
}

const PANELS = { History, Details, Tap, State: StateLookup, 'Dead letters': DeadLetters, Shadow, Machines };
export type Tab = keyof typeof PANELS;

export function Inspector({ tab, onTab, ...props }: PanelProps & { tab: Tab; onTab(tab: Tab): void }): VNode {
  const { nodes } = props.live.status;
  const deadLetters = lettersLeft(props.live.status);
  const tabs = (Object.keys(PANELS) as Tab[]).filter(
    (name) => (name !== 'Shadow' || props.onChange) && (name !== 'Machines' || nodes),
  );
  const onKey = (event: KeyboardEvent): void => {
    const at = tabs.indexOf(tab);
    const wanted = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: -1 }[event.key];
    if (wanted === undefined) return;
    event.preventDefault();
    const next = (wanted + tabs.length) % tabs.length;
    onTab(tabs[next]);
    ((event.currentTarget as HTMLElement).children[next] as HTMLElement).focus();
  };
  return (
    <section class="card inspector" aria-label="Inspector">
      <div role="tablist" onKeyDown={onKey}>
        {tabs.map((name) => (
          <button
            key={name}
            type="button"
            role="tab"
            aria-selected={name === tab}
            tabIndex={name === tab ? 0 : -1}
            onClick={() => onTab(name)}
          >
            {name}
            {name === 'Dead letters' && deadLetters > 0 && <span class="pill bad">{amount(deadLetters)}</span>}
          </button>
        ))}
      </div>
      {tabs.map((name) => {
        const Panel = PANELS[name];
        // A shadow goes on behind other tabs; everything else stops its requests.
        return (
          (name === tab || name === 'Shadow') && (
            <div key={name} role="tabpanel" aria-label={name} hidden={name !== tab}>
              <Panel {...props} />
            </div>
          )
        );
      })}
    </section>
  );
}
