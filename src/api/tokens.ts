export const ROLES = ['full', 'read', 'ingest'] as const;
export type Role = (typeof ROLES)[number];
export type Tokens = Record<Role, string>;

export const TOKEN_VARIABLES: Record<Role, string> = {
  full: 'CONTRAFLOW_TOKEN',
  read: 'CONTRAFLOW_READ_TOKEN',
  ingest: 'CONTRAFLOW_INGEST_TOKEN',
};
