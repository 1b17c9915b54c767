import type { WorkflowSpec } from './spec.js';

const SECRET_NAME = /pass|secret|token|key$|salt|auth|credential|^headers$/i;
const URL_SECRETS = /^\w+:\/\/(?:[^/@:]*:([^/]*)@)?[^?]*(?:\?(.*))?$/;
/** Anything shorter would also blank out line numbers and parts of words. */
const SHORTEST = 4;

/** Blanks out the passwords, headers and secret-looking params of these workflows, which an error may have quoted. */
export function withoutSecrets(text: string, specs: WorkflowSpec[]): string {
  const nodes = specs.flatMap(({ sources, services, sinks }) => [sources, services, sinks].flatMap(Object.values));
  return [...secretsIn(nodes, false)]
    .filter((secret) => secret.length >= SHORTEST)
    .sort((a, b) => b.length - a.length)
    .reduce((rest, secret) => rest.replaceAll(secret, '***'), text);
}

function* secretsIn(value: unknown, secret: boolean): Generator<string> {
  if (typeof value === 'string') yield* secret ? [value] : (URL_SECRETS.exec(value)?.slice(1).filter(Boolean) ?? []);
  else if (typeof value === 'object' && value !== null) {
    for (const [name, inner] of Object.entries(value)) yield* secretsIn(inner, secret || SECRET_NAME.test(name));
  }
}
