/** When a workflow measures and reviews itself. Under a light load that would cost more than its messages do. */

const BEAT_MS = 500;
const BEATS_PER_LIGHT_REVIEW = 4;
/** After so many beats with no entry, every rate has fallen to zero. */
const BEATS_TO_IDLE = 22;
const IDLE_BEAT_MS = 10_000;

interface Observer {
  /** It is asked once a beat. */
  isLight(): boolean;
  /** Takes measurements, and acts on them if it `reviews`. */
  observe(reviews: boolean): void;
  /** The measurements so far lie far apart. */
  woken(): void;
}

export class Heartbeat {
  private timer: NodeJS.Timeout | undefined;
  private beats = 0;
  private quietBeats = 0;

  constructor(
    private readonly speedUp: number,
    private readonly observer: Observer,
  ) {
    this.schedule();
  }

  /** The journal has grown. */
  stir(): void {
    const wasIdle = this.isIdle;
    this.quietBeats = 0;
    if (!wasIdle || !this.timer) return;
    this.observer.woken();
    this.observer.observe(false);
    this.schedule();
  }

  stop(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
  }

  private get isIdle(): boolean {
    return this.quietBeats >= BEATS_TO_IDLE;
  }

  private schedule(): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.beat(), (this.isIdle ? IDLE_BEAT_MS : BEAT_MS) / this.speedUp);
  }

  private beat(): void {
    const isLight = this.observer.isLight();
    this.quietBeats = isLight ? this.quietBeats + 1 : 0;
    this.schedule();
    this.observer.observe(!isLight || this.isIdle || ++this.beats % BEATS_PER_LIGHT_REVIEW === 0);
  }
}
