/** Runs async work one piece at a time, in call order. A failure is its caller's alone. */
export class Turns {
  private last: Promise<unknown> = Promise.resolve();

  run<T>(work: () => Promise<T>): Promise<T> {
    const result = this.last.then(work);
    this.last = result.catch(() => {});
    return result;
  }

  async idle(): Promise<void> {
    await this.last;
  }
}
