import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** The shortest files come last, so that the workers finish together. */
const SPREAD_OVER = 0.6;

/**
 * Vitest runs one project after another. The chaos and integration tests mostly wait, so cores would idle while every
 * worker had one of those. This spreads them among the others.
 */
export class MixingSequencer extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const sorted = await super.sort(files);
    const busy = sorted.filter(({ project }) => project.name === 'default');
    const waiting = sorted.filter((file) => !busy.includes(file));
    const places = [
      ...waiting.map((file, at) => ({ file, place: (SPREAD_OVER * at) / waiting.length })),
      ...busy.map((file, at) => ({ file, place: at / busy.length })),
    ];
    return places.sort((a, b) => a.place - b.place).map(({ file }) => file);
  }
}
