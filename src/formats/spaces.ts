/** Zero-width spaces, joiners and direction marks come along when an id is pasted from a web page. */
export const ZERO_WIDTH = /[\u200b-\u200f\u202a-\u202e\u2060-\u2069]/;
const FIRST_ZERO_WIDTH = 0x200b;

const isUnseen = (character: string): boolean => ZERO_WIDTH.test(character) || character.trim() === '';

/** Like `trim`, which already drops no-break spaces, but also drops what has no width. */
export function trimmed(written: string): string {
  const text = written.trim();
  let start = 0;
  let end = text.length;
  if (end === 0 || Math.max(text.charCodeAt(0), text.charCodeAt(end - 1)) < FIRST_ZERO_WIDTH) return text;
  while (start < end && isUnseen(text[start])) start++;
  while (end > start && isUnseen(text[end - 1])) end--;
  return text.slice(start, end);
}
