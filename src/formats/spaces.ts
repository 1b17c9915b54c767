/** Zero-width spaces and joiners, direction marks and the soft hyphen come along when an id is pasted from a web page. */
const UNSEEN = /[\s\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069]/;
const SOFT_HYPHEN = 0xad;

/** Like `trim`, which already drops no-break spaces, but also drops what cannot be seen at all. */
export function trimmed(written: string): string {
  const text = written.trim();
  if (text === '' || (text.charCodeAt(0) < SOFT_HYPHEN && text.charCodeAt(text.length - 1) < SOFT_HYPHEN)) return text;
  let [start, end] = [0, text.length];
  while (start < end && UNSEEN.test(text[start])) start++;
  while (end > start && UNSEEN.test(text[end - 1])) end--;
  return text.slice(start, end);
}
