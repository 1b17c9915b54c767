/**
 * How a node gets the key that seals the cluster's secrets, though Kafka never holds it. It asks with a public key that
 * it has just made, and a node that has the key answers with a copy that only the asker can read. Reading the topic
 * gives nothing away, and whoever can write to it can run code on every node anyway.
 */
import { createPublicKey, diffieHellman, generateKeyPairSync, type KeyObject, randomUUID } from 'node:crypto';
import type { Condition } from '../base/waiting.js';
import type { Keyring } from '../storage/keyring.js';
import { asSealed, type Sealed, SealingKey } from '../workflow/sealed-value.js';
import type { Table } from './table.js';

const REQUEST = 'key-request/';
const ANSWER = 'key-answer/';
/** Longer than a node may be silent and still count as running. */
const ANSWER_MS = 8000;

interface Request {
  keyName: string;
  publicKey: string;
}

interface Answer {
  sealedKey: string;
  publicKey: string;
}

function newPair(): { publicKey: string; privateKey: KeyObject } {
  const { publicKey, privateKey } = generateKeyPairSync('x25519');
  return { publicKey: publicKey.export({ type: 'spki', format: 'pem' }).toString(), privateKey };
}

const sharedKey = (privateKey: KeyObject, theirs: string): SealingKey =>
  new SealingKey(diffieHellman({ privateKey, publicKey: createPublicKey(theirs) }));

export class KeyExchange {
  constructor(
    private readonly table: Table,
    private readonly keys: Keyring,
    private readonly changed: Condition,
  ) {
    // Not at once: a node that starts reads old requests too, and the deletion of each follows it.
    table.watch((key) => key.startsWith(REQUEST) && setImmediate(() => this.answer(key).catch(() => {})));
  }

  /** Adds the key to this node's own, if some node answers in time. */
  async ask(keyName: string): Promise<void> {
    const { table } = this;
    const [id, { publicKey, privateKey }] = [randomUUID(), newPair()];
    await table.put(REQUEST + id, { keyName, publicKey } satisfies Request);
    await this.changed.until(() => table.get(ANSWER + id) !== undefined, ANSWER_MS);
    const answer = table.get<Answer>(ANSWER + id);
    if (answer) {
      const text = sharedKey(privateKey, answer.publicKey).open(asSealed(answer.sealedKey) as Sealed);
      await this.keys.add(new SealingKey(Buffer.from(String(text), 'base64')));
    }
    await Promise.all([REQUEST, ANSWER].map((kind) => table.put(kind + id, undefined)));
  }

  private async answer(row: string): Promise<void> {
    const request = this.table.get<Request>(row);
    const key = request && this.keys.get(request.keyName);
    const id = row.slice(REQUEST.length);
    if (!key || this.table.get(ANSWER + id)) return;
    const { publicKey, privateKey } = newPair();
    const sealedKey = sharedKey(privateKey, request.publicKey).seal(key.bytes.toString('base64'), id);
    await this.table.put(ANSWER + id, { sealedKey, publicKey } satisfies Answer);
  }

  /** Answers that came after their asker had left. */
  get leftOver(): string[] {
    return this.table.keys(ANSWER).filter((row) => !this.table.get(REQUEST + row.slice(ANSWER.length)));
  }
}
