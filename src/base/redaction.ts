/**
 * The one place where secrets are hidden. Whoever learns a secret notes it here, and every way out (errors, logs,
 * history, API answers, the terminal) passes through here. A secret stays noted after a change has replaced it, since
 * dead letters and logs may still quote it. The same ways out escape control characters with `printable`.
 */

/** Anything shorter would blank out line numbers and small words. */
const SHORTEST = 4;
/** Below this a secret is hidden only where it stands alone, and not inside a longer word. */
const DISTINCTIVE = 8;

const known = new Set<string>();
const variables = new Set<string>();
let hideKnown: ((text: string) => string) | undefined;
let hideAll: ((text: string) => string) | undefined;

export function noteSecrets(secrets: Iterable<string>): void {
  const before = known.size;
  for (const secret of secrets) known.add(secret);
  if (known.size > before) hideKnown = hideAll = undefined;
}

/** Values from the environment that may be secrets under any name. They are shown, but never stored in the clear. */
export function noteVariables(values: Iterable<string>): void {
  const before = variables.size;
  for (const value of values) variables.add(value);
  if (variables.size > before) hideAll = undefined;
}

export function redact(text: string): string {
  hideKnown ??= hider(known);
  return hideKnown(text);
}

/** For text that goes to disk, and so into backups. */
export function redactStored(text: string): string {
  hideAll ??= hider([...known, ...variables]);
  return hideAll(text);
}

/** Unlike `redactStored`, it also knows a short secret, where that is the whole value. */
export function holdsSecret(value: string | number): boolean {
  const text = String(value).trim();
  const isNoted = known.has(text) || variables.has(text);
  return text !== '' && (isNoted || (typeof value === 'string' && redactStored(value) !== value));
}

/** For a command that hands a workflow to a runtime, which cannot see what came from a variable. */
export function noted(): { secrets: string[]; variables: string[] } {
  return { secrets: [...known], variables: [...variables] };
}

/** An entry of the history, with the secrets in its texts hidden. */
export function redactEntry<Entry extends { summary: string[]; reason?: string }>(entry: Entry): Entry {
  const { summary, reason } = entry;
  return { ...entry, summary: summary.map(redactStored), ...(reason && { reason: redactStored(reason) }) };
}

/** A replacer for `JSON.stringify`. Redacting the finished JSON instead could break its syntax. */
export function redactInJson(_key: string, value: unknown): unknown {
  if (typeof value === 'string') return redact(value);
  if (typeof value !== 'object' || value === null || Array.isArray(value) || known.size === 0) return value;
  if (Object.keys(value).every((key) => redact(key) === key)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [redact(key), item]));
}

/** Hides these secrets as they are written, and as a URL or JSON would quote them. */
export function hider(secrets: Iterable<string>): (text: string) => string {
  const patterns = [...new Set([...secrets].filter(({ length }) => length >= SHORTEST).flatMap(spellings))]
    .sort((a, b) => b.length - a.length)
    .map((secret) => {
      const literal = secret.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
      return secret.length < DISTINCTIVE ? `(?<![A-Za-z0-9])${literal}(?![A-Za-z0-9])` : literal;
    });
  if (patterns.length === 0) return (text) => text;
  const pattern = new RegExp(patterns.join('|'), 'g');
  return (text) => text.replace(pattern, '***');
}

function spellings(secret: string): string[] {
  // The round trip mends a lone surrogate, at which encodeURIComponent throws.
  const encoded = encodeURIComponent(Buffer.from(secret).toString());
  const inForm = new URLSearchParams({ '': secret }).toString().slice(1);
  return [secret, JSON.stringify(secret).slice(1, -1), encoded, inForm];
}

// Control characters can move the cursor or retitle a terminal, and direction marks can disguise a line.
const UNSAFE = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;

/** One line that is safe to show, whatever a device put in it. The escapes are also valid inside a JSON string. */
export function printable(text: string): string {
  return text.replace(UNSAFE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/** The same for text of several lines. */
export function printableLines(text: string): string {
  return text.split('\n').map(printable).join('\n');
}
