import type { IClientPublishOptions } from 'mqtt';
import { ContraflowError, type ErrorCode } from '../errors.js';
import type { Connection } from './connection.js';

const LARGEST_WINDOW = 1024;

/** Why no retry of the same message can succeed, if that is so. */
function finalRefusal({ code, message }: Error & { code?: unknown }): string | undefined {
  if (code === 0x90) return 'the topic is not valid';
  if (code === 0x99) return 'the payload is too large or not valid';
  // MQTT.js checks the broker's limit itself, and gives that error no code.
  return /packet size \d+ exceeds.*/.exec(message)?.[0];
}

/**
 * Publishes in order, with no more unacknowledged than the broker allows. After a refusal
 * or a lost connection every call rejects, so a message is never taken for delivered.
 */
export class PublishWindow {
  private readonly size: number;
  private inFlight = 0;
  private failure: ContraflowError | undefined;
  private waiters: (() => void)[] = [];

  constructor(
    private readonly connection: Connection,
    private readonly broker: string,
    private readonly code: ErrorCode,
  ) {
    this.size = Math.min(connection.connack.properties?.receiveMaximum ?? LARGEST_WINDOW, LARGEST_WINDOW);
    void connection.closed.then((cause) => this.fail(`Lost the connection to ${broker}: ${cause}`));
  }

  /**
   * Resolves once the message is on its way. Those sent in one turn of the event loop leave in one write.
   * `onAnswer` hears of its acknowledgement, or of why the broker refuses it for good, which then fails nothing.
   */
  async publish(
    topic: string,
    payload: string | Buffer,
    options: IClientPublishOptions,
    onAnswer?: (refusal?: string) => void,
  ): Promise<void> {
    while (this.inFlight >= this.size && !this.failure) await this.progress();
    if (this.failure) throw this.failure;
    this.inFlight++;
    this.connection.client.publish(topic, payload, options, (error) => {
      const refusal = error && onAnswer && finalRefusal(error);
      if (!error || refusal) {
        this.inFlight--;
        onAnswer?.(refusal ? `${this.broker} refused "${topic}": ${refusal}` : undefined);
      } else if (!this.connection.wire.destroyed) this.fail(`${this.broker} refused "${topic}": ${error.message}`);
      this.wake();
    });
  }

  /** Resolves once everything is acknowledged or, at QoS 0, written. */
  async drained(): Promise<void> {
    while (this.inFlight > 0) {
      if (this.failure) throw this.failure;
      await this.progress();
    }
  }

  private progress(): Promise<void> {
    return new Promise((resolve) => this.waiters.push(resolve));
  }

  private fail(message: string): void {
    this.failure ??= new ContraflowError(this.code, message);
    this.wake();
  }

  /** Waits out the turn, so that a run of acknowledgements is answered by one write. */
  private wake(): void {
    if (this.waiters.length === 0) return;
    const woken = this.waiters;
    this.waiters = [];
    setImmediate(() => {
      for (const resume of woken) resume();
    });
  }
}
