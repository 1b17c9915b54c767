/** What the API and the embedded broker share in guarding a port. */
import { timingSafeEqual } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { BlockList, isIPv6 } from 'node:net';
import { createSecureContext } from 'node:tls';
import { ContraflowError, messageOf } from './errors.js';

/** As paths of PEM files, or as their content. */
export interface Identity {
  cert: string;
  key: string;
}

const loopback = new BlockList();
loopback.addSubnet('127.0.0.0', 8);
loopback.addAddress('::1', 'ipv6');

/** No name but localhost counts, since what a name stands for can change. */
export function isLoopback(host: string): boolean {
  return host.toLowerCase() === 'localhost' || loopback.check(host, isIPv6(host) ? 'ipv6' : 'ipv4');
}

/** It compares as many bytes whatever it is given, so that the time taken tells nothing about the secret's content. */
export function sameSecret(given: Buffer, secret: Buffer): boolean {
  const sameLength = given.length === secret.length;
  return timingSafeEqual(sameLength ? given : secret, secret) && sameLength;
}

/** Reads a certificate and its key, and checks that they belong together. `settings` says where the user named them. */
export function readIdentity(files: Identity, settings: string): Identity {
  try {
    const identity = { cert: readPem(files.cert, 'CERTIFICATE'), key: readPem(files.key, 'PRIVATE KEY') };
    createSecureContext(identity);
    return identity;
  } catch (cause) {
    throw new ContraflowError('LISTEN_FAILED', {
      message: `Cannot use ${settings}: ${messageOf(cause)}`,
      hint: 'Give a PEM certificate and its own private key, with no passphrase.',
    });
  }
}

export function readPem(file: string, kind: 'CERTIFICATE' | 'PRIVATE KEY'): string {
  // The system's error would print a private key.
  if (file.includes('-----BEGIN')) throw new Error('it takes the path of a PEM file, not its content');
  const text = readFileSync(file, 'utf8').replace(/^\ufeff/, '');
  if (!text.includes(`${kind}-----`)) throw new Error(`${file} holds no ${kind.toLowerCase()} in PEM form`);
  return text;
}
