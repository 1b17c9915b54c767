/** Small pieces that several views share. */
import type { ComponentChildren, VNode } from 'preact';
import type { Problem } from '../src/base/errors.js';

export function Brand(): VNode {
  return (
    <h1 class="brand">
      <img src="dashboard/icon.svg" alt="" width="22" height="22" />
      Contraflow
    </h1>
  );
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }): VNode {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Problems({ problems, mild }: { problems?: Problem[]; mild?: boolean }): VNode | null {
  if (!problems?.length) return null;
  return (
    <div class={mild ? 'problem mild' : 'problem'} role="alert">
      {problems.map(({ message, place, hint }) => (
        <p key={message}>
          {place && <code>{[place.file, place.line, place.column].filter(Boolean).join(':')} </code>}
          {message}
          {hint && <span class="hint">{hint}</span>}
        </p>
      ))}
    </div>
  );
}

export function Json({ value }: { value: unknown }): VNode {
  return <pre>{JSON.stringify(value, null, 2)}</pre>;
}

interface ChoiceProps {
  label: string;
  name: string;
  options: string[];
  chosen?: string;
}

export function Choice({ label, name, options, chosen }: ChoiceProps): VNode {
  // Set once, or each refresh of the page's data would undo the user's choice.
  const choose = (select: HTMLSelectElement | null): void => {
    if (!select || !chosen || !options.includes(chosen) || select.dataset.chosen === chosen) return;
    select.dataset.chosen = chosen;
    select.value = chosen;
  };
  return (
    <label>
      {label}
      <select name={name} ref={choose}>
        {options.map((option) => (
          <option key={option}>{option}</option>
        ))}
      </select>
    </label>
  );
}

export function Table({ head, rows }: { head: string[]; rows: ComponentChildren[][] }): VNode {
  return (
    <table>
      <thead>
        <tr>
          {head.map((title) => (
            <th key={title}>{title}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={row[0]}>
            {row.map((cell, column) => (
              <td key={head[column]}>{cell}</td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

export function Key({ tone, children }: { tone: string; children: ComponentChildren }): VNode {
  return <span class={`key ${tone}`}>{children}</span>;
}
