/** Small pieces that several views share. */
import type { ComponentChildren, VNode } from 'preact';
import type { Problem } from '../src/base/errors.js';
import type { TappedRecord } from '../src/runtime/public/handles.js';
import { moment, shortened } from './format.js';
import { adviceInPageWords, inPageWords } from './wording.js';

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
          {inPageWords(message)}
          {hint && <span class="hint">{adviceInPageWords(hint)}</span>}
        </p>
      ))}
    </div>
  );
}

export function Json({ value }: { value: unknown }): VNode {
  return <pre>{JSON.stringify(value, null, 2)}</pre>;
}

export function Records({ records }: { records: TappedRecord[] }): VNode {
  return (
    <div class="rows">
      {records.map(({ id, time, value }) => (
        <details key={id}>
          <summary>
            <time>{moment(time)}</time> <code>{shortened(JSON.stringify(value) ?? '', 200)}</code>
          </summary>
          <Json value={value} />
        </details>
      ))}
    </div>
  );
}

interface ChoiceProps {
  label: string;
  options: string[];
  chosen: string;
  onChoose(option: string): void;
}

export function Choice({ label, options, chosen, onChoose }: ChoiceProps): VNode {
  return (
    <label>
      {label}
      <select value={chosen} onChange={({ currentTarget }) => onChoose(currentTarget.value)}>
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
