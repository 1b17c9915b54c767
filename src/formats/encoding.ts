import { isUtf8 } from 'node:buffer';

/** UTF-8, or else the code page in which Windows programs save unless told otherwise. */
export function legibleText(bytes: Buffer): string {
  const text = bytes.toString();
  if (!text.includes('\ufffd') || isUtf8(bytes)) return text;
  // Without `stream`, some releases of Node read Latin-1, which lacks € and curly quotes.
  return new TextDecoder('windows-1252').decode(bytes, { stream: true });
}

export function legibleBytes(bytes: Buffer): Buffer {
  return isUtf8(bytes) ? bytes : Buffer.from(legibleText(bytes));
}
