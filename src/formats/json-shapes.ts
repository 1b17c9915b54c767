/**
 * A feed sends the same keys in the same order a million times. Reading only the values between them, straight from the
 * bytes, takes a fraction of what `JSON.parse` does. Any record that differs is left to that.
 */

/** A shape is learnt at the first of these counts of records that none fits, and then at each double of it. */
const FIRST_LESSON = 32;
const MOST_SHAPES = 4;
const LONGEST_SAMPLE = 4096;
/** A double holds every whole number of so many digits, so dividing it by a power of ten rounds as parsing does. */
const EXACT_DIGITS = 15;
const POWERS_OF_TEN = Array.from({ length: EXACT_DIGITS + 1 }, (_, power) => Number(`1e${power}`));
const LONGEST_SHARED_TEXT = 32;

const [QUOTE, BACKSLASH, MINUS, DOT, ZERO, NINE, SPACE] = Buffer.from('"\\-.09 ');
const WORDS = [true, false, null].map((value) => ({ value, bytes: Buffer.from(String(value)) }));
/** A string with the colon that makes it a key, any other value, or a sign. */
const TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|([\w.+-]+)|[{}[\],]/g;

/** Ids and states come again and again, so each is made once. A slot holds the last text with its hash. */
const texts: string[] = new Array(1 << 14).fill('');

interface Shape {
  /** The bytes before each value, and those after the last. */
  gaps: Buffer[];
  build(reader: ValueReader, gaps: Buffer[]): unknown;
}

class ValueReader {
  bytes: Buffer = Buffer.alloc(0);
  at = 0;
  /** Once a record differs, this lies before `at`. */
  end = 0;

  /** Passes these bytes, and says whether they were there. */
  pass(expected: Buffer): boolean {
    const { bytes, at } = this;
    const { length } = expected;
    if (at + length > this.end) return false;
    for (let index = 0; index < length; index++) if (bytes[at + index] !== expected[index]) return false;
    this.at = at + length;
    return true;
  }

  valueAfter(gap: Buffer): unknown {
    if (!this.pass(gap)) return this.giveUp();
    const first = this.bytes[this.at];
    if (first === QUOTE) return this.text();
    if (first <= NINE) return this.number();
    for (const word of WORDS) if (this.pass(word.bytes)) return word.value;
    return this.giveUp();
  }

  private giveUp(): undefined {
    this.end = -1;
    return undefined;
  }

  private text(): string | undefined {
    const { bytes, end } = this;
    const start = this.at + 1;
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
  private number(): number | undefined {
    const { bytes, end, at: start } = this;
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
  private readonly shapes: Shape[] = [];
  private misses = 0;
  private nextLesson = FIRST_LESSON;

  /** What `JSON.parse` gives for these bytes as UTF-8, or `undefined` if they have no shape that it knows. */
  parse(bytes: Buffer, start: number, end: number): unknown {
    const { reader } = this;
    reader.bytes = bytes;
    for (const { gaps, build } of this.shapes) {
      reader.at = start;
      reader.end = end;
      const value = build(reader, gaps);
      if (reader.pass(gaps[gaps.length - 1]) && reader.at === end) return value;
    }
    return undefined;
  }

  /** Takes valid JSON that no shape has fitted. */
  missed(text: string): void {
    if (++this.misses < this.nextLesson) return;
    this.nextLesson *= 2;
    const shape = text.length <= LONGEST_SAMPLE ? shapeOf(text) : undefined;
    if (shape && this.shapes.push(shape) > MOST_SHAPES) this.shapes.shift();
  }
}

/** Only a literal makes objects quickly, so the sample becomes code. Of its own text, only its keys get there, as strings. */
function shapeOf(sample: string): Shape | undefined {
  const gaps: Buffer[] = [];
  let code = '';
  let gapStart = 0;
  // The bytes behind a replacement character are unknown, and a number alone could run on into the next entry.
  if (sample.includes('\ufffd') || !/^\s*[{[]/.test(sample)) return undefined;
  for (const { 0: token, 1: text, 2: colon, 3: word, index } of sample.matchAll(TOKEN)) {
    if (colon) {
      const key = JSON.parse(text) as string;
      // In a literal, it would set the prototype.
      if (key === '__proto__') return undefined;
      code += `${JSON.stringify(key)}:`;
    } else if (text || word) {
      code += `reader.valueAfter(gaps[${gaps.length}])`;
      gaps.push(Buffer.from(sample.slice(gapStart, index)));
      gapStart = index + token.length;
    } else code += token;
  }
  gaps.push(Buffer.from(sample.slice(gapStart)));
  return { gaps, build: new Function('reader', 'gaps', `return ${code};`) as Shape['build'] };
}
