/** Checks JSON before it is parsed, since parsing is what takes the memory. */
import { MAX_NESTING, MAX_PAYLOAD_VALUES, TOO_DEEP, TOO_MANY_VALUES } from '../base/limits.js';

const [QUOTE, BACKSLASH, COMMA, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,[]{}');

/** Names the limit that the text is past, if any. It need not be valid JSON. */
export function jsonLimitProblem(text: string): string | undefined {
  if (text.length <= 2 * MAX_NESTING) return undefined;
  if (text.length <= MAX_PAYLOAD_VALUES && occurrences(text, '{') + occurrences(text, '[') <= MAX_NESTING) {
    return undefined;
  }
  let depth = 0;
  let values = 1;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) at = closingQuote(text, at);
    else if (code === CLOSE_LIST || code === CLOSE_OBJECT) depth--;
    else if (code === COMMA || code === OPEN_LIST || code === OPEN_OBJECT) {
      if (code !== COMMA && ++depth > MAX_NESTING) return TOO_DEEP;
      if (++values > MAX_PAYLOAD_VALUES) return TOO_MANY_VALUES;
    }
  }
  return undefined;
}

/** Stops counting past the limit. */
function occurrences(text: string, bracket: string): number {
  let count = 0;
  for (let at = text.indexOf(bracket); at >= 0 && count <= MAX_NESTING; at = text.indexOf(bracket, at + 1)) count++;
  return count;
}

function closingQuote(text: string, opening: number): number {
  let at = opening + 1;
  for (; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) break;
    if (code === BACKSLASH) at++;
  }
  return at;
}
