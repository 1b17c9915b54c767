/** The socket under every MQTT connection. */
import { Duplex } from 'node:stream';
import { sharedPause } from '../base/waiting.js';

const CLOSE_GRACE_MS = 1000;

interface ReadHandle {
  reading?: boolean;
  readStart?(): void;
  readStop?(): void;
}

/**
 * Stands between a socket and an MQTT library. What the library writes piecemeal leaves as one write, reading can be
 * held back whatever the library does, and all that arrived before the peer hung up is still read.
 */
export class Wire extends Duplex {
  /** Why the socket failed, if it did. */
  problem: Error | undefined;
  private readonly brakes = new Set<string>();
  protected resting = false;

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
    void sharedPause(milliseconds).then(() => {
      this.resting = false;
      if (this.handle?.reading) this.handle.readStart?.();
    });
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

  /** Reads on until the peer closes: closing over unread data resets the connection, which can drop our last writes. */
  private hangUp(): void {
    this.brakes.clear();
    this.socket.end().resume();
    setTimeout(() => this.socket.destroy(), CLOSE_GRACE_MS).unref();
  }
}

const STOP_PATIENCE_MS = 5000;

/** Waits for `work`, but not for ever: a full journal must not keep a source from stopping. */
export async function briefly(work: Promise<unknown>): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  await Promise.race([work, new Promise((resolve) => (timer = setTimeout(resolve, STOP_PATIENCE_MS)))]);
  clearTimeout(timer);
}
