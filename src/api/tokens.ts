/** The kinds of token, and how each is given and limited. The command line loads this at once, so it imports nothing. */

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
