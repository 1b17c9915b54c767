import { createHash } from 'node:crypto';

const LONGEST = 140;
const WINDOWS_DEVICE = /^(con|prn|aux|nul|com\d|lpt\d)$/;

function escapeUnit(unit: string): string {
  const code = unit.charCodeAt(0);
  return code < 256 ? `%${code.toString(16).padStart(2, '0')}` : `%u${code.toString(16).padStart(4, '0')}`;
}

/** A different file name for every string, also on a disk that ignores case. It never holds a dot. */
export function toFileName(name: string): string {
  const escaped = name.replace(WINDOWS_DEVICE.test(name) ? /^./ : /[^a-z0-9_-]/g, escapeUnit);
  if (escaped.length > 0 && escaped.length <= LONGEST) return escaped;
  return `${escaped.slice(0, 60)}~${createHash('sha256').update(escaped).digest('hex')}`;
}

/** Undefined for a name that had to be hashed. */
export function fromFileName(fileName: string): string | undefined {
  if (fileName.includes('~')) return undefined;
  return fileName.replace(/%u([0-9a-f]{4})|%([0-9a-f]{2})/g, (_, wide?: string, narrow?: string) =>
    String.fromCharCode(Number.parseInt(wide ?? narrow ?? '', 16)),
  );
}
