/** The rules for an embedded broker that other machines can reach. */
import type { Problem } from '../base/errors.js';
import { isLoopback } from '../base/listening.js';
import type { BrokerSpec } from './spec.js';

export function openBrokerProblem({ host, users }: BrokerSpec): Problem | undefined {
  if (isLoopback(host) || Object.keys(users ?? {}).length > 0) return undefined;
  return {
    message: `the embedded broker will not listen on ${host}, beyond this machine, with no passwords`,
    hint: `Add users to it, as in broker: { users: { vans: "\${VANS_PASSWORD}" } }, or set its host to 127.0.0.1.`,
  };
}

export function plainBrokerWarning({ host, tls }: BrokerSpec): Problem | undefined {
  if (isLoopback(host) || tls) return undefined;
  return {
    message: `the embedded broker listens on ${host} in plain text, so passwords and positions can be read on the way`,
    hint: 'Add broker: { tls: { cert: FILE, key: FILE } }.',
  };
}
