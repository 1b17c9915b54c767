/** The socket under every MQTT connection, and the judgement of when reading it can wait. */
import { Duplex } from 'node:stream';

const CLOSE_GRACE_MS = 1000;

interface ReadHandle {
  reading?: boolean;
  readStart?(): void;
  readStop?(): void;
}

/** By the length of their rest. They wake together, so that one sync serves all the sources of a journal. */
const resters = new Map<number, Wire[]>();

/**
 * Stands between a socket and an MQTT library. What the library writes piecemeal leaves as one write, reading can be
 * held back whatever the library does, and all that arrived before the peer hung up is still read.
 */
export class Wire extends Duplex {
  /** Why the socket failed, if it did. */
  problem: Error | undefined;
  private readonly brakes = new Set<string>();
  private resting = false;

  constructor(private readonly socket: Duplex) {
    super({ writableHighWaterMark: 1 << 20 });
    this.setMaxListeners(0);
    socket.on('data', (chunk: Buffer) => {
      if (!this.destroyed) this.receive(chunk);
    });
    socket.on('error', (error) => {
      this.problem ??= error;
    });
    socket.on('end', () => this.push(null));
    socket.on('close', () => this.push(null));
    this.on('end', () => this.destroy());
  }

  /** The socket is read only while no brake is on. */
  brake(reason: string, on: boolean): void {
    if (on) this.brakes.add(reason);
    else if (!this.brakes.delete(reason)) return;
    if (this.brakes.size > 0 && !this.destroyed) this.socket.pause();
    else this.socket.resume();
  }

  /**
   * Leaves what arrives in the kernel for a while, and says whether it can. A paused socket would still wake for each
   * segment until its own buffer is full, so this stops the handle under it, as Node's HTTP server does. A WebSocket
   * has none, and a pause would let only one frame through each time.
   */
  rest(milliseconds: number): boolean {
    if (this.resting) return true;
    if (!this.handle?.readStop) return false;
    this.handle.readStop();
    this.resting = true;
    const others = resters.get(milliseconds);
    if (others) others.push(this);
    else {
      resters.set(milliseconds, [this]);
      setTimeout(Wire.endRest, milliseconds, milliseconds);
    }
    return true;
  }

  fail(problem: Error): void {
    this.problem ??= problem;
    this.destroy();
  }

  protected receive(chunk: Buffer): void {
    if (!this.push(chunk)) this.brake('unread', true);
  }

  override _read(): void {
    this.brake('unread', false);
  }

  override _write(chunk: Buffer, _encoding: BufferEncoding, done: () => void): void {
    if (this.socket.writable) this.socket.write(chunk, () => done());
    else done();
  }

  override _writev(pieces: { chunk: Buffer }[], done: () => void): void {
    this._write(Buffer.concat(pieces.map(({ chunk }) => chunk)), 'binary', done);
  }

  override _final(done: () => void): void {
    this.hangUp();
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    if (this.problem) this.socket.destroy();
    else this.hangUp();
    done(error);
  }

  private get handle(): ReadHandle | undefined {
    return (this.socket as { _handle?: ReadHandle })._handle;
  }

  private static endRest(milliseconds: number): void {
    const wires = resters.get(milliseconds) ?? [];
    resters.delete(milliseconds);
    for (const wire of wires) {
      wire.resting = false;
      if (wire.handle?.reading) wire.handle.readStart?.();
    }
  }

  /** Reads on until the peer closes: closing over unread data resets the connection, which can drop our last writes. */
  private hangUp(): void {
    this.brakes.clear();
    this.socket.end().resume();
    setTimeout(() => this.socket.destroy(), CLOSE_GRACE_MS).unref();
  }
}

/** Beyond this many messages, a sender loses little by waiting for the journal's next ordinary sync. */
const SMALL_WINDOW = 1000;
/** A sender with a window below this may stand idle while it is not read, unless it has long left that unused. */
const NARROW_WINDOW = 64;
const CALM_MESSAGES = 200;
/** A sender that goes on this soon after an acknowledgement was probably waiting for it. */
const PROMPT_MS = 5;
/** So was one that has this many unanswered, however far away it is. */
const BURST = 8;

/**
 * Guesses how many messages a sender leaves unacknowledged before it stops to wait. MQTT does not tell the receiver,
 * and brokers may stay far below the Receive Maximum, so the guess is the most seen so far.
 */
export class SenderWindow {
  private peak = 0;
  private unacknowledged = 0;
  private sinceFull = Infinity;
  private answeredAt: number | undefined;
  private prompt = false;

  received(): void {
    if (this.answeredAt !== undefined) this.prompt = performance.now() - this.answeredAt < PROMPT_MS;
    this.answeredAt = undefined;
    this.peak = Math.max(this.peak, ++this.unacknowledged);
    this.sinceFull = this.unacknowledged === this.peak ? 0 : this.sinceFull + 1;
  }

  acknowledged(count: number): void {
    this.unacknowledged -= count;
    this.answeredAt ??= performance.now();
  }

  /** The sender would probably go on sending while it is not read. */
  get hasRoom(): boolean {
    return !this.full && (this.peak >= NARROW_WINDOW || this.sinceFull >= CALM_MESSAGES);
  }

  /** The sender is probably waiting for us. A device that reports now and then is not, or each would cost a sync. */
  get exhausted(): boolean {
    return this.full && (this.prompt || this.peak >= BURST);
  }

  private get full(): boolean {
    return this.unacknowledged > 0 && this.unacknowledged === this.peak && this.peak <= SMALL_WINDOW;
  }
}

const STOP_PATIENCE_MS = 5000;

/** Waits for `work`, but not for ever: a full journal must not keep a source from stopping. */
export async function briefly(work: Promise<unknown>): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  await Promise.race([work, new Promise((resolve) => (timer = setTimeout(resolve, STOP_PATIENCE_MS)))]);
  clearTimeout(timer);
}
