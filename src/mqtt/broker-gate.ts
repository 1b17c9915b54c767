/** Who gets into the embedded broker, and over what. */
import type { Socket } from 'node:net';
import { createSecureContext, type SecureContext, TLSSocket } from 'node:tls';
import { ContraflowError } from '../errors.js';
import { readIdentity, sameSecret } from '../listening.js';
import { openBrokerProblem } from '../workflow/broker-exposure.js';
import type { BrokerSpec } from '../workflow/spec.js';

export class BrokerGate {
  private readonly secureContext: SecureContext | undefined;
  private readonly users: Map<string, string> | undefined;

  /** Throws if the broker must not, or cannot, listen with these settings. */
  constructor(readonly spec: BrokerSpec) {
    // A workflow that came through the API or the library has not passed a file's checks.
    const problem = openBrokerProblem(spec);
    if (problem) throw new ContraflowError('LISTEN_FAILED', problem);
    this.secureContext = spec.tls && createSecureContext(readIdentity(spec.tls, 'broker.tls'));
    this.users =
      spec.users &&
      new Map(
        Object.entries(spec.users).map(([name, user]) => [name, typeof user === 'string' ? user : user.password]),
      );
  }

  /** Each connection is wrapped by itself, so that a live change can turn TLS on with the port kept open. */
  secure(socket: Socket): Socket {
    const { secureContext } = this;
    return secureContext ? new TLSSocket(socket, { isServer: true, secureContext }) : socket;
  }

  admits(username: string | undefined, password: Buffer | undefined): boolean {
    if (!this.users) return true;
    const expected = this.users.get(username ?? '');
    // Compared for an unknown user too, so that the time taken does not tell which names exist.
    return sameSecret(password ?? Buffer.alloc(0), Buffer.from(expected ?? '')) && Boolean(expected);
  }
}
