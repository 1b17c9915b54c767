/** A field for each param of a service, and the params that such a form changes. */
import type { VNode } from 'preact';
import { useId, useState } from 'preact/hooks';
import { refusal } from '../api.js';

type Params = Record<string, unknown>;

export const HIDDEN = '***';
/** A table that was read from a file is no text to edit by hand. */
const LONGEST = 20_000;

/** Text stands with no quotes, and all else as JSON. */
export function paramText(value: unknown): string {
  if (typeof value === 'string') return value;
  const line = JSON.stringify(value);
  return line.length > 60 ? JSON.stringify(value, null, 2) : line;
}

/** A form gives every line break in one way. */
export const isSameText = (a: string, b: string): boolean => a.replace(/\r\n?/g, '\n') === b.replace(/\r\n?/g, '\n');

export function ParamFields({ running = {} }: { running?: Params }): VNode {
  const [added, setAdded] = useState<number[]>([]);
  const fields = Object.entries(running).map(([name, value]) => [name, paramText(value)]);
  return (
    <fieldset class="params">
      <legend>Params{fields.length > 0 && ' (an empty one is unset)'}</legend>
      {fields.map(([name, text]) => (
        <ParamField key={name} {...{ name, text }} />
      ))}
      {added.map((row) => (
        <div key={row} class="toolbar wide">
          <label>
            Param
            <input name="newParam" autocomplete="off" autocapitalize="off" />
          </label>
          <label>
            Value
            <input name="newValue" autocomplete="off" autocapitalize="off" />
          </label>
        </div>
      ))}
      <div class="wide">
        <button type="button" onClick={() => setAdded([...added, added.length])}>
          Add a param
        </button>
      </div>
    </fieldset>
  );
}

function ParamField({ name, text }: { name: string; text: string }): VNode {
  const id = useId();
  if (text.length > LONGEST) return <p class="muted wide">{name} is too large to edit here, and stays as it is.</p>;
  const lines = text.split('\n').length;
  const field = { id, name: `param:${name}`, defaultValue: text, spellcheck: false, autocapitalize: 'off' as const };
  return (
    <label for={id} class={text.length > 24 ? 'wide' : ''}>
      {name}
      {lines > 1 ? <textarea {...field} rows={Math.min(lines, 8)} /> : <input {...field} autocomplete="off" />}
    </label>
  );
}

/** Only those that were edited, so that a secret which the page never saw stays as it is. */
export function changedParams(form: FormData, running: Params = {}): Params {
  const edited = Object.entries(running).flatMap(([name, value]) => {
    const text = form.get(`param:${name}`);
    if (typeof text !== 'string' || isSameText(text, paramText(value))) return [];
    if (text.includes(HIDDEN) && paramText(value).includes(HIDDEN)) {
      throw refusal(
        `The param ${name} holds a secret, shown as ${HIDDEN}. To change it, type the secret in its place.`,
      );
    }
    if (text.trim() === '') return [[name, null]];
    return [[name, typeof value === 'string' ? text : jsonOf(name, text)]];
  });
  const values = form.getAll('newValue').map((value) => String(value).trim());
  const added = form.getAll('newParam').flatMap((given, row) => {
    const [name, text] = [String(given).trim(), values[row]];
    if (!name !== !text) throw refusal('A new param needs both a name and a value.');
    // What begins as JSON does is meant as JSON, and any other word as text.
    return name ? [[name, /^([[{"]|(-?[\d.,]+|true|false)$)/.test(text) ? jsonOf(name, text) : text]] : [];
  });
  return Object.fromEntries([...edited, ...added]);
}

function jsonOf(name: string, text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    const hint = 'Write a number as 80 or 7.5, and put text in double quotes.';
    throw refusal(`The param ${name} cannot be read: ${(error as Error).message}`, hint);
  }
}
