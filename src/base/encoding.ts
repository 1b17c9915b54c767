/** Turns the bytes of every file that a user brings into text: UTF-8, UTF-16, or else Windows-1252. */
import { isUtf8 } from 'node:buffer';
// Node's own TextDecoder reads Windows-1252 as Latin-1 in some releases, and so loses € and curly quotes.
import { getBOMEncoding, legacyHookDecode, normalizeEncoding } from '@exodus/bytes/encoding-lite.js';

/** With no byte order mark, UTF-16 shows by the zero byte in each of its first two characters. */
function encodingOf(bytes: Uint8Array): string {
  const [a, b, c, d] = bytes;
  if (a && b === 0 && c && d === 0) return 'utf-16le';
  if (a === 0 && b && c === 0 && d) return 'utf-16be';
  return getBOMEncoding(bytes) ?? (isUtf8(bytes) ? 'utf-8' : 'windows-1252');
}

/** A whole file, less its byte order mark. */
export function decodeText(bytes: Uint8Array): string {
  return legacyHookDecode(bytes, encodingOf(bytes));
}

/** One record. Each is judged alone, since a file may be plain ASCII for its first million rows. */
export function legibleText(bytes: Buffer): string {
  const text = bytes.toString();
  return text.includes('\ufffd') ? decodeText(bytes) : text;
}

export function legibleBytes(bytes: Buffer): Buffer {
  return isUtf8(bytes) ? bytes : Buffer.from(decodeText(bytes));
}

/** What an XML declaration names, unless records are read rightly without it, as they are if it wrongly says Latin-1. */
function declaredEncoding(head: Buffer): string | undefined {
  const label = /^\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.:-]+)/.exec(head.toString('latin1', 0, 200))?.[1];
  const encoding = label && normalizeEncoding(label);
  return encoding && !/^(utf-|windows-1252|replacement)/.test(encoding) ? encoding : undefined;
}

/** Recodes the chunks of a file in UTF-16, or of XML that declares its encoding. Undefined for any other file. */
export async function fileRecoder(head: Buffer): Promise<((chunk: Buffer) => Buffer) | undefined> {
  const shown = encodingOf(head);
  const encoding = shown.startsWith('utf-16') ? shown : declaredEncoding(head);
  if (encoding === undefined) return undefined;
  // The tables of the East Asian encodings are large, so the build leaves them out and only such a file loads them.
  const { TextDecoder } = await import('@exodus/bytes/encoding.js');
  const decoder = new TextDecoder(encoding);
  return (chunk) => Buffer.from(decoder.decode(chunk, { stream: true }));
}
