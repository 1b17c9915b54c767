/**
 * A feed sends the same keys in the same order a million times. Reading only the values between them, straight from the
 * bytes, takes a fraction of what `JSON.parse` does. Any record that differs is left to that.
 * The value of a field that nobody wants is only checked.
 */

/** A shape is learnt at the first of these counts of records that none fits, and then at each double of it. */
const FIRST_LESSON = 32;
const MOST_SHAPES = 4;
const LONGEST_SAMPLE = 4096;
/** A double holds every whole number of so many digits, so dividing it by a power of ten rounds as parsing does. */
const EXACT_DIGITS = 15;
const POWERS_OF_TEN = Array.from({ length: EXACT_DIGITS + 1 }, (_, power) => Number(`1e${power}`));
const LONGEST_SHARED_TEXT = 32;

const SPACE = 0x20;
const QUOTE = 0x22;
const MINUS = 0x2d;
const DOT = 0x2e;
const ZERO = 0x30;
const NINE = 0x39;
const BACKSLASH = 0x5c;
const WORDS = [true, false, null].map((value) => ({ value, bytes: Buffer.from(String(value)) }));
/** A string with the colon that makes it a key, any other value, or a sign. */
const TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|([\w.+-]+)|[{}[\],]/g;

/** Ids and states come again and again, so each is made once. A slot holds the last text with its hash. */
const texts: string[] = new Array(1 << 14).fill('');

/** Gives the record that lies from `at` up to `end`, if it has this shape. */
type Shape = (reader: ValueReader, view: DataView, at: number, end: number) => unknown;

interface Lesson {
  sample: string;
  whole: Shape;
  /** For the fields that were last wanted. */
  narrow?: { wanted: ReadonlySet<string>; shape: Shape };
}

class ValueReader {
  bytes: Buffer = Buffer.alloc(0);
  end = 0;
  /** Where the last value ends. If it could not be read, this lies past `end`. */
  at = 0;

  valueAt(start: number): unknown {
    const { bytes } = this;
    const first = bytes[start];
    if (first === QUOTE) return this.text(start + 1);
    if (first <= NINE) return this.number(start);
    const word = WORDS.find((each) => each.bytes.every((byte, index) => bytes[start + index] === byte));
    if (!word) return this.giveUp();
    this.at = start + word.bytes.length;
    return word.value;
  }

  /** Where the value ends, as `at` would say. */
  pass(start: number): number {
    const { bytes, end } = this;
    let at = start;
    let byte = bytes[at];
    if (byte === QUOTE) {
      for (byte = bytes[++at]; byte !== QUOTE; byte = bytes[++at])
        if (at >= end || byte < SPACE || byte === BACKSLASH) return end + 1;
      return at + 1;
    }
    if (byte > NINE) {
      this.valueAt(start);
      return this.at;
    }
    const first = byte === MINUS ? start + 1 : start;
    at = this.digitsEnd(first);
    if (at === first || (at > first + 1 && bytes[first] === ZERO)) return end + 1;
    if (bytes[at] !== DOT) return at;
    const last = this.digitsEnd(at + 1);
    return last === at + 1 ? end + 1 : last;
  }

  private digitsEnd(start: number): number {
    const { bytes, end } = this;
    let at = start;
    while (at < end && bytes[at] >= ZERO && bytes[at] <= NINE) at++;
    return at;
  }

  private giveUp(): undefined {
    this.at = this.end + 1;
    return undefined;
  }

  private text(start: number): string | undefined {
    const { bytes, end } = this;
    let at = start;
    let hash = 0;
    for (let byte = bytes[at]; byte !== QUOTE; byte = bytes[++at]) {
      if (at >= end || byte < SPACE || byte === BACKSLASH) return this.giveUp();
      hash = (Math.imul(hash, 31) + byte) | 0;
    }
    this.at = at + 1;
    const length = at - start;
    if (length > LONGEST_SHARED_TEXT) return bytes.toString('utf8', start, at);
    const slot = hash & (texts.length - 1);
    const known = texts[slot];
    let same = 0;
    // A byte past ASCII is never the code of the same character.
    if (known.length === length)
      while (same < length && known.charCodeAt(same) === (bytes[start + same] << 24) >> 24) same++;
    if (same < length || known.length !== length) texts[slot] = bytes.toString('utf8', start, at);
    return texts[slot];
  }

  /** An exponent is left where it stands, so that the next gap does not fit. */
  private number(start: number): number | undefined {
    const { bytes, end } = this;
    const first = bytes[start] === MINUS ? start + 1 : start;
    let at = first;
    let whole = 0;
    for (; at < end && bytes[at] >= ZERO && bytes[at] <= NINE; at++) whole = whole * 10 + (bytes[at] - ZERO);
    const digits = at - first;
    if (digits === 0 || digits > EXACT_DIGITS || (digits > 1 && bytes[first] === ZERO)) return this.giveUp();
    let places = 0;
    if (bytes[at] === DOT) {
      for (at++; at < end && bytes[at] >= ZERO && bytes[at] <= NINE; at++, places++)
        whole = whole * 10 + (bytes[at] - ZERO);
      if (places === 0) return this.giveUp();
    }
    this.at = at;
    if (digits + places > EXACT_DIGITS) return Number(bytes.toString('latin1', start, at));
    const size = places === 0 ? whole : whole / POWERS_OF_TEN[places];
    return first === start ? size : -size;
  }
}

/** The shapes of one source's records. */
export class JsonShapes {
  private readonly reader = new ValueReader();
  private readonly lessons: Lesson[] = [];
  private view: DataView = new DataView(new ArrayBuffer(0));
  private misses = 0;
  private nextLesson = FIRST_LESSON;

  constructor(private readonly isAlwaysWanted: (name: string) => boolean = () => false) {}

  /**
   * What `JSON.parse` gives for these bytes as UTF-8, or `undefined` if they have no shape that it knows. With `wanted`,
   * an object has only those of its outermost fields.
   */
  parse(bytes: Buffer, start: number, end: number, wanted?: ReadonlySet<string>): unknown {
    const { reader } = this;
    if (reader.bytes !== bytes) this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    reader.bytes = bytes;
    reader.end = end;
    for (const lesson of this.lessons) {
      const shape = wanted ? this.narrowed(lesson, wanted) : lesson.whole;
      const value = shape(reader, this.view, start, end);
      if (value !== undefined) return value;
    }
    return undefined;
  }

  /** Takes valid JSON that no shape has fitted. */
  missed(text: string): void {
    if (++this.misses < this.nextLesson) return;
    this.nextLesson *= 2;
    const whole = text.length <= LONGEST_SAMPLE ? shapeOf(text) : undefined;
    if (whole && this.lessons.push({ sample: text, whole }) > MOST_SHAPES) this.lessons.shift();
  }

  private narrowed(lesson: Lesson, wanted: ReadonlySet<string>): Shape {
    if (lesson.narrow?.wanted !== wanted)
      lesson.narrow = { wanted, shape: shapeOf(lesson.sample, this.keeping(wanted)) as Shape };
    return lesson.narrow.shape;
  }

  private keeping(wanted: ReadonlySet<string>): (name: string) => boolean {
    return (name) => wanted.has(name) || this.isAlwaysWanted(name);
  }
}

/**
 * Only a literal makes objects quickly, so the sample becomes code. What lies between its values gets there as numbers,
 * and its keys as strings.
 */
function shapeOf(sample: string, keeps = (_name: string): boolean => true): Shape | undefined {
  const steps: string[] = [];
  let literal = '';
  let gapStart = 0;
  let depth = 0;
  let isKept = true;
  // The bytes behind a replacement character are unknown, and a value alone has no end of its own.
  if (sample.includes('\ufffd') || !/^\s*[{[]/.test(sample)) return undefined;
  for (const { 0: token, 1: text, 2: colon, 3: word, index } of sample.matchAll(TOKEN)) {
    if (colon) {
      const key = JSON.parse(text) as string;
      // In a literal, it would set the prototype.
      if (key === '__proto__') return undefined;
      if (depth === 1) isKept = keeps(key);
      if (isKept) literal += `${JSON.stringify(key)}:`;
    } else if (text || word) {
      const name = `value${steps.length}`;
      const reading = isKept ? `const ${name} = reader.valueAt(at); at = reader.at;` : 'at = reader.pass(at);';
      steps.push(`${passing(sample.slice(gapStart, index))} ${reading}`);
      if (isKept) literal += name;
      gapStart = index + token.length;
    } else {
      if (token !== ',') depth += '{['.includes(token) ? 1 : -1;
      // A comma goes with the field before it, since a literal may end in one.
      if (isKept || depth === 0) literal += token;
    }
  }
  steps.push(`${passing(sample.slice(gapStart))} if (at === end) return ${literal};`);
  return new Function('reader', 'view', 'at', 'end', steps.join('\n')) as Shape;
}

/** Code that moves past this text, or gives up. */
function passing(gap: string): string {
  const bytes = Buffer.from(gap);
  const differences = [`at + ${bytes.length} > end`];
  for (let at = 0; at < bytes.length; at += bytes.length - at < 4 ? 1 : 4) {
    const isLast = bytes.length - at < 4;
    differences.push(
      isLast
        ? `view.getUint8(at + ${at}) !== ${bytes[at]}`
        : `view.getInt32(at + ${at}, true) !== ${bytes.readInt32LE(at)}`,
    );
  }
  return `if (${differences.join(' || ')}) return; at += ${bytes.length};`;
}
