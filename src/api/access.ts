/**
 * How a client gets access to the API: the kinds of token, and api.json, in which a runtime notes its address and the
 * tokens that it made. The command line loads this at once, so it imports nothing heavy.
 */

import { readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ContraflowError } from '../base/errors.js';
import { checkFormat } from '../storage/failures.js';

export const ROLES = ['full', 'read', 'ingest'] as const;
export type Role = (typeof ROLES)[number];
export type Tokens = Record<Role, string>;

export const TOKEN_VARIABLES: Record<Role, string> = {
  full: 'CONTRAFLOW_TOKEN',
  read: 'CONTRAFLOW_READ_TOKEN',
  ingest: 'CONTRAFLOW_INGEST_TOKEN',
};

/** Requests a second for each token. */
export const DEFAULT_RATE_LIMIT = 10_000;

/** A browser does not send the fragment, so the token reaches no proxy's log. */
export function signInLink(url: string, token: string): string {
  return `${url.replace(/\/+$/, '')}/#token=${encodeURIComponent(token)}`;
}

/** The content of api.json in the data directory. */
export interface Access {
  /** Absent once the runtime has stopped. */
  url?: string;
  /** What it serves at `url`, if that is https. */
  certificate?: string;
  /** Each is absent if it came from the environment. */
  token?: string;
  readToken?: string;
  ingestToken?: string;
}

export function keptTokens({ token, readToken, ingestToken }: Access): Partial<Tokens> {
  return { full: token, read: readToken, ingest: ingestToken };
}

const FORMAT = 1;

export const accessFile = (dataDir: string): string => join(dataDir, 'api.json');

export function readAccess(dataDir: string): Access {
  const file = accessFile(dataDir);
  try {
    const { format = FORMAT, ...fields } = JSON.parse(readFileSync(file, 'utf8'));
    checkFormat(file, format);
    return Object.fromEntries(Object.entries(fields).filter(([, value]) => typeof value === 'string'));
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === 'ENOENT' || code === 'ENOTDIR') return {};
    if (code) throw error;
    // The parser's own message would quote the token.
    throw new ContraflowError('STORAGE_CORRUPT', {
      message: 'This is not the JSON object that the runtime wrote',
      place: { file },
      hint: 'Delete it; the next start makes new tokens.',
    });
  }
}

export function writeAccess(dataDir: string, access: Access): void {
  const draft = `${accessFile(dataDir)}.new`;
  // The mode applies only to a file that is created.
  rmSync(draft, { force: true });
  writeFileSync(draft, `${JSON.stringify({ format: FORMAT, ...access }, null, 2)}\n`, { mode: 0o600, flush: true });
  renameSync(draft, accessFile(dataDir));
}

export function checkedToken(token: string): string {
  if (/^[!-~]+$/.test(token.trim())) return token.trim();
  throw new ContraflowError('BAD_REQUEST', 'A token must be ASCII letters, digits and punctuation, with no spaces');
}
