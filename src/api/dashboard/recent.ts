/** The newest value of each key, for a bounded number of keys. */
export class Recent<T> {
  private readonly entries = new Map<string, { value: T; cursor: number }>();

  constructor(private readonly most: number) {}

  get(key: string): T | undefined {
    return this.entries.get(key)?.value;
  }

  set(key: string, value: T, cursor: number): void {
    this.entries.delete(key);
    this.entries.set(key, { value, cursor });
    if (this.entries.size > this.most) this.entries.delete(this.entries.keys().next().value as string);
  }

  after(cursor: number): T[] {
    const values: T[] = [];
    for (const entry of this.entries.values()) if (entry.cursor > cursor) values.push(entry.value);
    return values;
  }
}
