import { ContraflowError } from '../base/errors.js';
import { isLoopback } from '../base/listening.js';
import { ROLES, TOKEN_VARIABLES, type Tokens } from './tokens.js';

/** Wrong tokens never lock the right one out, so its length is all that stands against guessing. */
const SHORTEST_TOKEN = 16;

/** Throws if the API must not listen at `host`. Returns a warning if it may, but at a risk. */
export function checkExposure(host: string, tokens: Tokens, encrypted: boolean): string | undefined {
  if (isLoopback(host)) return undefined;
  const weak = ROLES.find((role) => tokens[role].length < SHORTEST_TOKEN);
  if (weak) {
    throw new ContraflowError('LISTEN_FAILED', {
      message: `The API will not listen on ${host}, beyond this machine, with a ${weak} token that is short enough to guess`,
      hint: `Set ${TOKEN_VARIABLES[weak]} to ${SHORTEST_TOKEN} characters or more, or unset it to have one made.`,
    });
  }
  if (encrypted) return undefined;
  return `The API listens on ${host} in plain text, so its tokens can be read on the way. Give --tls-cert and --tls-key.`;
}
